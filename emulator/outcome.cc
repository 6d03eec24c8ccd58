#include "emulator/outcome.h"

#include <array>
#include <cstddef>

namespace emulator {
namespace {

struct Wording {
  std::string_view name;
  std::string_view phrase;
};

const Wording& wording(Outcome::Kind kind) {
  static constexpr std::array<Wording, 8> kByKind = {{
      {"poweroff", "the guest powered off"},
      {"reset", "the guest reset the machine"},
      {"triple-fault", "the guest triple-faulted"},
      {"halted", "the guest halted for good"},
      {"unsupported", "the guest did something that is not emulated"},
      {"timeout", "the time limit ran out"},
      {"interrupted", "the run was interrupted"},
      {"stopped", "the run was stopped"},
  }};
  return kByKind.at(static_cast<std::size_t>(kind));
}

}  // namespace

std::string_view name(Outcome::Kind kind) {
  return wording(kind).name;
}

std::string describe(const Outcome& outcome) {
  const std::string phrase(wording(outcome.kind).phrase);
  return outcome.detail.empty() ? phrase : phrase + " (" + outcome.detail + ")";
}

}  // namespace emulator
