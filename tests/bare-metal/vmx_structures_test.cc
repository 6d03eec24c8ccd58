// What the processors say of VMX's structures, against a kernel that really uses them.
#include "cpu-model/vmx_structures.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <vector>

#include "emulator/machine.h"

namespace {

struct Entry {
  cpu::VmxPointers pointers;
  std::uint32_t launch_state;
  std::uint64_t host_cr3;
  std::uint64_t cr3;
};

struct Witness {
  template <typename T>
  T field(cpu::Physical vmcs, std::uint32_t encoding) {
    const std::uint64_t offset = cpu::vmcs_offset(machine.processors(), encoding).value();
    return machine.memory().peek<T>(vmcs + offset).value();
  }

  static cpu::Verdict on_entry(void* state, const cpu::ProbeEvent* event) {
    constexpr std::uint32_t kHostCr3 = 0x6c02;
    auto& self = *static_cast<Witness*>(state);
    const cpu::VmxPointers pointers = cpu::vmx_pointers(self.machine.processors(), event->cpu);
    if (const auto vmcs = pointers.current_vmcs) {
      self.entries.push_back({pointers, self.field<std::uint32_t>(*vmcs, cpu::kVmcsLaunchState),
                              self.field<std::uint64_t>(*vmcs, kHostCr3),
                              self.machine.processors().registers(event->cpu).cr3});
    }
    return cpu::Verdict::kAllow;
  }

  emulator::Machine& machine;
  std::vector<Entry> entries = {};
};

TEST(VmxStructures, AreWhereTheKernelPutThem) {
  emulator::MachineOptions options;
  options.kernel = std::filesystem::path(KERNEL_FOLDER) / "virtualization.elf";
  options.memory_bytes = std::uint64_t{32} << 20;
  options.processors.engine.engine = cpu::Engine::kInterpreter;
  emulator::Machine machine(options);
  Witness witness{machine};
  machine.processors().add_probe({.filter = {.instruction_class = cpu::InstructionClass::kVmEntry},
                                  .function = &Witness::on_entry,
                                  .state = &witness});
  EXPECT_FALSE(cpu::vmx_pointers(machine.processors(), 0).vmxon_region);
  EXPECT_FALSE(cpu::vmcs_offset(machine.processors(), 0x7777));
  machine.run_until(100'000'000);

  ASSERT_FALSE(witness.entries.empty());
  const Entry& first = witness.entries.front();
  EXPECT_TRUE(first.pointers.vmxon_region);
  EXPECT_NE(first.pointers.vmxon_region, first.pointers.current_vmcs);
  EXPECT_EQ(first.launch_state, 0U);
  EXPECT_EQ(first.host_cr3, first.cr3);
  EXPECT_NE(std::ranges::find(witness.entries, 1U, &Entry::launch_state), witness.entries.end());
}

}  // namespace
