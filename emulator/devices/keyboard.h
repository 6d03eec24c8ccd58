// An 8042 controller with a PS/2 keyboard and no mouse port. Both answer at once. The controller's
// output port has the reset line, and an A20 gate that is always open.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string_view>

#include "cpu-model/state_visitor.h"
#include "emulator/devices/key_codes.h"
#include "emulator/devices/port_bus.h"
#include "emulator/devices/wiring.h"

namespace emulator {

class Keyboard {
 public:
  Keyboard(PortBus& ports, InterruptLine interrupt, PowerSwitch power);

  // It is switched on, and the guest has taken all that was typed.
  bool ready() const;
  // One key as a terminal sends it, when ready.
  void type(std::string_view key);

  void visit(cpu::StateVisitor& visitor) { visitor.field("state", state_); }

 private:
  // As a BIOS leaves it.
  struct State {
    std::array<std::uint8_t, 32> queue = {};  // from the keyboard
    std::uint8_t queued = 0;
    std::uint8_t output = 0;
    bool output_full = false;
    bool output_is_key = false;
    std::uint8_t configuration = 0x65;
    // The commands that wait for their data, or 0.
    std::uint8_t controller_command = 0;
    std::uint8_t keyboard_command = 0;
    bool scanning = true;
    ScanCodeSet set = ScanCodeSet::kTwo;
  };

  std::uint8_t read_data();
  void write_data(std::uint8_t value);
  void command_controller(std::uint8_t command);
  void command_keyboard(std::uint8_t value);
  void choose_set(std::uint8_t value);
  void answer(std::uint8_t value);
  void send(std::initializer_list<std::uint8_t> values);
  bool translates() const;
  void update();
  void reset_if(bool asked);

  InterruptLine interrupt_;
  PowerSwitch power_;
  State state_;
};

}  // namespace emulator
