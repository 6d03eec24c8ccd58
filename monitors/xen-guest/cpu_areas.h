// What Xen keeps for each CPU, as it was at the end of boot: a stack, an interrupt table, and a
// slot of generated code. The slot's first half leads SYSCALL to the stack. In its second, Xen
// writes an instruction that it emulates, and calls it.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "monitors/guest_os.h"

namespace monitors::xen_guest {

// Whether this function builds or calls emulation stubs.
bool is_emulator(std::string_view function);

class CpuAreas {
 public:
  CpuAreas(const Hardware& hardware, const GuestOs& os) : hardware_(hardware), os_(os) {}

  // Throws sva::CannotArm.
  void learn();
  void forget() { areas_.clear(); }

  // Of the CPUs that are online. Each has its own address for the page that they share.
  std::vector<sva::VirtualRange> stubs() const;
  std::optional<sva::VirtualRange> interrupt_table(cpu::CpuIndex cpu) const;
  std::optional<std::uint64_t> msr(cpu::CpuIndex cpu, std::uint32_t number) const;

  std::optional<sva::VirtualRange> emulation_stub_around(sva::Virtual address) const;
  // An emulator writes its own CPU's stub, or the slot of an offline CPU is filled with INT3.
  bool is_honest_stub_write(const sva::MemoryAccess& write) const;
  // The domain's number, and a name such as "d1v0". Read from the guest now.
  std::optional<sva::Process> vcpu_on(cpu::CpuIndex cpu) const;

  void visit(sva::StateVisitor& visitor);

 private:
  static constexpr std::array<std::uint32_t, 2> kOwnMsrs = {0xc000'0082, 0xc000'0083};

  struct Area {
    std::uint64_t cpu;
    sva::Virtual vcpu_pointer;  // 0 if its place is not known
    sva::Virtual interrupt_table;
    sva::VirtualRange stub;
    sva::Physical stub_in_memory;
    std::array<std::uint64_t, kOwnMsrs.size()> msrs;
  };

  bool is_builder_running(const cpu::Registers& registers) const;
  bool is_offline(cpu::CpuIndex cpu) const;
  const Area* area_of(cpu::CpuIndex cpu) const;
  std::optional<std::int8_t> vcpu_pointer_offset() const;

  const Hardware& hardware_;
  const GuestOs& os_;
  std::vector<Area> areas_;
};

}  // namespace monitors::xen_guest
