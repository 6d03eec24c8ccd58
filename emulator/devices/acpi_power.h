// ACPI's fixed hardware, laid out as on the PIIX4: PM1 events and control, and a 32-bit timer. It
// is always in ACPI mode, and its one sleep state is "off".
#pragma once

#include <cstdint>

#include "cpu-model/clock.h"
#include "cpu-model/state_visitor.h"
#include "emulator/devices/port_bus.h"
#include "emulator/devices/wiring.h"

namespace emulator {

class AcpiPower {
 public:
  static constexpr Crystal kCrystal{3'579'545};

  AcpiPower(PortBus& ports, cpu::Clock& clock, InterruptLine interrupt, PowerSwitch power);

  void visit(cpu::StateVisitor& visitor);

 private:
  std::uint8_t read(unsigned offset) const;
  void write(unsigned offset, std::uint8_t value);
  std::uint64_t ticks() const { return kCrystal.ticks_at(clock_.now()); }
  bool timer_has_carried() const { return ticks() >= next_carry_; }
  void update_interrupt();

  cpu::Clock& clock_;
  InterruptLine interrupt_;
  PowerSwitch power_;
  cpu::TimerId timer_;
  std::uint64_t next_carry_;
  std::uint16_t enable_ = 0;
  std::uint16_t control_ = 0;
};

}  // namespace emulator
