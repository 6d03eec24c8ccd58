// Two of the PC's ways to reset itself, ports 0xcf9 and 0x92; the keyboard controller has the
// third. The A20 gate is always open.
#pragma once

#include <cstdint>

#include "cpu-model/state_visitor.h"
#include "emulator/devices/port_bus.h"
#include "emulator/devices/wiring.h"

namespace emulator {

class ResetPorts {
 public:
  ResetPorts(PortBus& ports, PowerSwitch power);

  void visit(cpu::StateVisitor& visitor);

 private:
  void reset_if(bool asked, const char* route);

  PowerSwitch power_;
  std::uint8_t reset_control_ = 0;
};

}  // namespace emulator
