// The part of the machine that monitors use. Each call is the one of the same name on
// emulator::Machine or cpu::Processors; tests put scripted processors behind it.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>

#include "cpu-model/processors.h"
#include "emulator/memory/gate.h"
#include "monitors/address_space.h"

namespace emulator {
class Machine;
}

namespace monitors {

class Hardware : public PhysicalMemory {
 public:
  virtual emulator::MemoryGate& memory() const = 0;
  virtual cpu::Steps position() const = 0;
  virtual cpu::CpuIndex running() const = 0;
  virtual cpu::Registers registers(cpu::CpuIndex cpu) const = 0;
  virtual cpu::ProbeId add_probe(const cpu::InstructionProbe& probe) = 0;
  virtual void remove_probe(cpu::ProbeId probe) = 0;
  virtual void add_probe_bitcode(std::span<const std::byte> bitcode) = 0;
  virtual void request_stop(std::string reason) = 0;

  bool read(sva::Physical address, std::span<std::byte> data) const final {
    return memory().peek(cpu::Physical(address.value()), data);
  }
};

std::unique_ptr<Hardware> hardware_of(emulator::Machine& machine);

}  // namespace monitors
