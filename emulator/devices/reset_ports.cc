#include "emulator/devices/reset_ports.h"

#include <utility>

namespace emulator {
namespace {

constexpr std::uint8_t kA20Open = 0x02;

}  // namespace

ResetPorts::ResetPorts(PortBus& ports, PowerSwitch power) : power_(std::move(power)) {
  ports.map(
      kResetControlPort, 1, [this](unsigned) { return reset_control_; },
      [this](unsigned, std::uint8_t value) {
        reset_control_ = value & 0x0a;
        reset_if((value & 0x04) != 0, "port 0xcf9");
      });
  ports.map(
      0x92, 1, [](unsigned) { return kA20Open; },
      [this](unsigned, std::uint8_t value) { reset_if((value & 0x01) != 0, "port 0x92"); });
}

void ResetPorts::reset_if(bool asked, const char* route) {
  if (asked) {
    power_({Outcome::Kind::kReset, route});
  }
}

void ResetPorts::visit(cpu::StateVisitor& visitor) {
  visitor.field("reset_control", reset_control_);
}

}  // namespace emulator
