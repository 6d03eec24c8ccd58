#include "tools/exit_status.h"

#include "emulator/input_error.h"
#include "emulator/store/records.h"
#include "tools/output.h"

namespace tools {

ExitStatus report_error(const std::exception& error) {
  say(error.what());
  if (dynamic_cast<const emulator::InputError*>(&error) != nullptr ||
      dynamic_cast<const emulator::store::BadLog*>(&error) != nullptr) {
    return ExitStatus::kBadInput;
  }
  return dynamic_cast<const Interrupted*>(&error) != nullptr ? ExitStatus::kUnfinished
                                                             : ExitStatus::kEmulatorFailed;
}

}  // namespace tools
