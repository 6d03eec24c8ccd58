// The cascaded pair of 8259A interrupt controllers, with the PIIX's edge/level registers. They
// start as firmware leaves them: vectors 0x08 and 0x70, every input masked.
#pragma once

#include <cstdint>
#include <optional>

#include "cpu-model/state_visitor.h"
#include "emulator/devices/port_bus.h"
#include "emulator/devices/wiring.h"

namespace emulator {

class PicChip {
 public:
  // `cascade_inputs` and `may_be_level` have a bit for each input.
  PicChip(std::uint8_t vector_base, std::uint8_t cascade_inputs, std::uint8_t may_be_level)
      : vector_base_(vector_base), cascade_inputs_(cascade_inputs), may_be_level_(may_be_level) {}

  void set_input(unsigned input, bool level);
  // The input that would be acknowledged now.
  std::optional<unsigned> pending() const;
  // Gives 7, and marks nothing as in service, if the request has gone.
  unsigned acknowledge();
  std::uint8_t vector(unsigned input) const { return vector_base_ + input; }

  std::uint8_t read(unsigned offset);
  void write(unsigned offset, std::uint8_t value);
  std::uint8_t level_triggered() const { return level_triggered_; }
  void set_level_triggered(std::uint8_t inputs) { level_triggered_ = inputs & may_be_level_; }

 private:
  enum class Expect : std::uint8_t { kMask, kVectorBase, kCascade, kMode };

  std::uint8_t requests() const;
  std::optional<unsigned> most_urgent(std::uint8_t inputs) const;
  void initialise(std::uint8_t command);
  void write_data(std::uint8_t value);
  void end_or_rotate(std::uint8_t command);
  void select(std::uint8_t command);

  std::uint8_t vector_base_;
  std::uint8_t cascade_inputs_;
  std::uint8_t may_be_level_;
  std::uint8_t level_triggered_ = 0;
  std::uint8_t levels_ = 0;
  std::uint8_t edges_ = 0;
  std::uint8_t in_service_ = 0;
  std::uint8_t mask_ = 0xff;
  std::uint8_t first_priority_ = 0;
  Expect expect_ = Expect::kMask;
  bool single_ = false;
  bool expects_mode_ = false;
  bool automatic_end_ = false;
  bool rotate_on_automatic_end_ = false;
  bool fully_nested_ = false;
  bool special_mask_ = false;
  bool read_in_service_ = false;
  bool poll_ = false;
};

class Pic {
 public:
  Pic(PortBus& ports, InterruptLine output);

  void set_irq(unsigned irq, bool level);
  // The interrupt-acknowledge cycle; gives the vector.
  std::uint8_t acknowledge();

  void visit(cpu::StateVisitor& visitor);

 private:
  void map(PortBus& ports, PicChip& chip, std::uint16_t base, std::uint16_t trigger_port);
  void update();

  InterruptLine output_;
  PicChip primary_;
  PicChip secondary_;
  bool raised_ = false;
};

}  // namespace emulator
