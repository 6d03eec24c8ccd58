#include "tools/exit_status.h"

#include "emulator/input_error.h"
#include "emulator/store/records.h"
#include "tools/output.h"
#include "tools/own-policies/loader.h"

namespace tools {

ExitStatus report_error(const std::exception& error) {
  say(error.what());
  if (dynamic_cast<const emulator::InputError*>(&error) != nullptr ||
      dynamic_cast<const emulator::store::BadLog*>(&error) != nullptr) {
    return ExitStatus::kBadInput;
  }
  if (dynamic_cast<const Interrupted*>(&error) != nullptr) return ExitStatus::kUnfinished;
  if (has_loaded_policies() &&
      dynamic_cast<const emulator::store::LogFailure*>(&error) == nullptr) {
    say("a policy of your own was loaded, and is the likely cause");
  }
  return ExitStatus::kEmulatorFailed;
}

}  // namespace tools
