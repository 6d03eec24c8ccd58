#include "emulator/devices/reset_ports.h"

#include <utility>

namespace emulator {
namespace {

constexpr std::uint8_t kA20Open = 0x02;
constexpr std::uint8_t kKeyboardIdle = 0x14;  // self-test passed, not locked, both buffers empty
constexpr std::uint8_t kWriteOutputPort = 0xd1;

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
  // Commands 0xf0 to 0xff pulse the output lines whose bits are clear. Line 0 is reset.
  ports.map(
      0x64, 1, [](unsigned) { return kKeyboardIdle; },
      [this](unsigned, std::uint8_t command) {
        keyboard_command_ = command;
        reset_if((command & 0xf1) == 0xf0, "keyboard controller");
      });
  ports.map(
      0x60, 1, [](unsigned) { return std::uint8_t{0}; },
      [this](unsigned, std::uint8_t value) {
        const bool to_output_port = std::exchange(keyboard_command_, 0) == kWriteOutputPort;
        reset_if(to_output_port && (value & 0x01) == 0, "keyboard controller");
      });
}

void ResetPorts::reset_if(bool asked, const char* route) {
  if (asked) {
    power_({Outcome::Kind::kReset, route});
  }
}

void ResetPorts::visit(cpu::StateVisitor& visitor) {
  visitor.field("reset_control", reset_control_);
  visitor.field("keyboard_command", keyboard_command_);
}

}  // namespace emulator
