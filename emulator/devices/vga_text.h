// A VGA that stays in its 80 by 25 text mode. Its registers keep what is written to them, but only
// the start address and the cursor have an effect. Its memory is the RAM at 0xb8000.
#pragma once

#include <array>
#include <cstdint>
#include <functional>

#include "cpu-model/state_visitor.h"
#include "emulator/devices/port_bus.h"
#include "emulator/devices/screen_frame.h"
#include "emulator/memory/gate.h"

namespace emulator {

class VgaText {
 public:
  static constexpr cpu::Physical kAddress{0xb8000};
  static constexpr std::uint64_t kSize = 0x8000;

  // Is told just before the picture may change. `starts_over` means that the guest has finished one
  // pass down the screen and begins another, so what is shown now may be about to scroll away.
  using Observer = std::function<void(bool starts_over)>;

  VgaText(PortBus& ports, MemoryGate& memory);

  // At most once, and only when the gate's caches are alive.
  void observe(Observer observer);
  ScreenFrame take_frame();

  void visit(cpu::StateVisitor& visitor) { visitor.field("registers", registers_); }
  // What only the observer can tell.
  void visit_drawing(cpu::StateVisitor& visitor) { visitor.field("drawing", drawing_); }

 private:
  template <std::size_t Size>
  struct Bank {
    std::array<std::uint8_t, Size> values;
    std::uint8_t index = 0;

    std::uint8_t& selected() { return values[index % Size]; }
  };

  // As a BIOS leaves them in mode 3.
  struct Registers {
    Bank<32> crt = {{0x5f, 0x4f, 0x50, 0x82, 0x55, 0x81, 0xbf, 0x1f, 0x00, 0x4f, 0x0d, 0x0e, 0x00,
                     0x00, 0x00, 0x00, 0x9c, 0x8e, 0x8f, 0x28, 0x1f, 0x96, 0xb9, 0xa3, 0xff}};
    Bank<32> attribute = {{0x00, 0x01, 0x02, 0x03, 0x04, 0x05, 0x14, 0x07, 0x38, 0x39, 0x3a,
                           0x3b, 0x3c, 0x3d, 0x3e, 0x3f, 0x0c, 0x00, 0x0f, 0x08, 0x00}};
    Bank<16> graphics = {{0x00, 0x00, 0x00, 0x00, 0x00, 0x10, 0x0e, 0x0f, 0xff}};
    Bank<8> sequencer = {{0x03, 0x00, 0x03, 0x00, 0x02}};
    std::uint8_t miscellaneous = 0x67;
    std::uint8_t status = 0;
    bool attribute_data_is_next = false;
  };

  // All in cells.
  struct Drawing {
    std::uint32_t last_written = 0;
    std::uint32_t written_since_frame = 0;
    std::uint32_t start_at_frame = 0;
  };

  std::uint8_t read(unsigned port);
  void write(unsigned port, std::uint8_t value);
  void write_crt(std::uint8_t value);
  void note_write(const MemoryAccess& access);
  unsigned crt_word(unsigned high_register) const;
  bool shows_cursor() const;

  MemoryGate& memory_;
  Observer observer_ = [](bool) {};
  Registers registers_;
  Drawing drawing_;
};

}  // namespace emulator
