#include "monitors/hardware.h"

#include <utility>

#include "emulator/machine.h"

namespace monitors {
namespace {

class MachineHardware final : public Hardware {
 public:
  explicit MachineHardware(emulator::Machine& machine) : machine_(machine) {}

  emulator::MemoryGate& memory() const override { return machine_.memory(); }
  cpu::Steps position() const override { return machine_.position(); }
  cpu::CpuIndex running() const override { return machine_.processors().running(); }
  cpu::Registers registers(cpu::CpuIndex cpu) const override {
    return machine_.processors().registers(cpu);
  }
  cpu::ProbeId add_probe(const cpu::InstructionProbe& probe) override {
    return machine_.processors().add_probe(probe);
  }
  void remove_probe(cpu::ProbeId probe) override { machine_.processors().remove_probe(probe); }
  void add_probe_bitcode(std::span<const std::byte> bitcode) override {
    machine_.processors().add_probe_bitcode(bitcode);
  }
  void request_stop(std::string reason) override { machine_.request_stop(std::move(reason)); }

 private:
  emulator::Machine& machine_;
};

}  // namespace

std::unique_ptr<Hardware> hardware_of(emulator::Machine& machine) {
  return std::make_unique<MachineHardware>(machine);
}

}  // namespace monitors
