// Real RAM behind a real gate, with processors that do only what a test tells them.
#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "emulator/memory/dma_gate.h"
#include "monitors/hardware.h"

namespace monitors {

class FakeHardware final : public Hardware, private emulator::MemoryCaches {
 public:
  static constexpr std::uint64_t kRamSize = 8 << 20;

  // In long mode with four levels.
  FakeHardware() {
    set_low_ram(gate_.view(cpu::Physical(), kRamSize / 2));  // so that both ways are tried
    for (cpu::Registers& each : cpus) {
      each.cr0 = 1U << 31;
      each.efer = 1U << 10;
      each.in_64_bit_code = true;
    }
  }

  emulator::MemoryGate& memory() const override { return gate_; }
  emulator::DmaGate& dma() const override { return dma_; }
  cpu::Steps position() const override { return steps; }
  unsigned cpu_count() const override { return cpus.size(); }
  cpu::CpuIndex running() const override { return current; }
  cpu::Registers registers(cpu::CpuIndex cpu) const override { return cpus.at(cpu); }
  std::optional<std::uint64_t> system_call_msr(cpu::CpuIndex /*cpu*/,
                                               std::uint32_t number) const override {
    return msrs.contains(number) ? msrs.at(number) : 0;
  }
  cpu::VmxPointers vmx_pointers(cpu::CpuIndex cpu) const override { return vmx.at(cpu); }
  std::optional<std::uint64_t> vmcs_offset(std::uint32_t encoding) const override {
    return encoding == cpu::kVmcsLaunchState ? 8
                                             : (encoding >> 13) * 0x400 + (encoding % 0x100 * 4);
  }
  cpu::ProbeId add_probe(const cpu::InstructionProbe& probe) override {
    probes[next_probe_] = probe;
    return cpu::ProbeId{next_probe_++};
  }
  cpu::ProbeId add_crossing_probe(cpu::CrossingProbe probe) override {
    crossing_probes[next_probe_] = std::move(probe);
    return cpu::ProbeId{next_probe_++};
  }
  void set_registers(const cpu::ThreadRegisters& registers) override {
    cpu().general = registers.general;
    cpu().rip = registers.rip;
    cpu().rflags = registers.rflags;
    cpu().fs_base = registers.fs_base;
    cpu().gs_base = registers.gs_base;
  }
  void save_thread(cpu::ThreadRegisters& registers, cpu::VectorState& saved) override {
    registers = thread_part_of(cpu());
    saved = std::exchange(vectors, {});
  }
  cpu::VectorState vector_state() const override { return vectors; }
  void load_thread(const cpu::ThreadRegisters& registers, const cpu::VectorState& saved) override {
    set_registers(registers);
    vectors = saved;
  }
  void set_owner(cpu::CpuIndex /*cpu*/, cpu::Owner given) override { owner = given; }
  cpu::ProbeId add_mapping_probe(cpu::MappingProbe probe, cpu::VmxContext /*context*/) override {
    mapping_probes[next_probe_] = std::move(probe);
    return cpu::ProbeId{next_probe_++};
  }
  void recheck_mappings(cpu::Physical first, std::uint64_t /*size*/,
                        cpu::Privilege /*privilege*/) override {
    rechecked.emplace_back(first.value());
  }
  void remove_probe(cpu::ProbeId probe) override {
    probes.erase(static_cast<unsigned>(probe));
    mapping_probes.erase(static_cast<unsigned>(probe));
    crossing_probes.erase(static_cast<unsigned>(probe));
  }
  void add_probe_bitcode(std::span<const std::byte> /*bitcode*/) override {}
  void request_stop(std::string reason) override { stop_reason = std::move(reason); }
  cpu::InterruptProbeId add_interrupt_probe(cpu::InterruptProbe probe) override {
    const cpu::InterruptProbeId id{next_probe_++};
    interrupt_probes[id] = std::move(probe);
    return id;
  }
  void remove_interrupt_probe(cpu::InterruptProbeId probe) override {
    interrupt_probes.erase(probe);
  }

  cpu::Registers& cpu() { return cpus.at(current); }

  // Shows the probes an instruction at `address` on the current CPU.
  cpu::Verdict execute(sva::Virtual address,
                       cpu::InstructionClass kind = cpu::InstructionClass::kOther,
                       std::uint32_t register_number = 0, std::uint64_t target = 0) {
    cpu().rip = cpu::Virtual(address.value());
    const cpu::ProbeEvent event = {.address = address.value(),
                                   .next = address.value() + 1,
                                   .target = target,
                                   .registers = cpu().general,
                                   .cpu = current,
                                   .register_number = register_number,
                                   .instruction_class = kind,
                                   .user = cpu().privilege_level == 3};
    const auto excluded = event.user ? cpu::Privilege::kKernel : cpu::Privilege::kUser;
    cpu::Verdict verdict = cpu::Verdict::kAllow;
    for (const auto& [id, probe] : std::map(probes)) {
      if (cpu().rip.value() != address.value()) break;  // a probe has sent the CPU elsewhere
      if (probes.contains(id) && probe.filter.privilege != excluded &&
          probe.filter.address.value_or(cpu().rip) == cpu().rip &&
          probe.filter.instruction_class.value_or(kind) == kind) {
        verdict = std::max(verdict, probe.function(probe.state, &event));
      }
    }
    ++steps;
    return verdict;
  }

  // Shows the mapping probes an access of the current CPU, as after a walk from its CR3.
  cpu::Verdict use(sva::Virtual address, cpu::Access access, bool user_page = false) {
    std::vector<cpu::Physical> entries;
    sva::Physical next = root_of(cpu().cr3);
    for (unsigned level = 4; level > 0; --level) {
      const sva::Physical entry = next + (8 * ((address.value() >> (3 + (9 * level))) % 512));
      entries.emplace_back(entry.value());
      next = root_of(peek<std::uint64_t>(entry));
    }
    return use_cached(address, next, access, user_page, entries);
  }
  // The same from an entry in the TLB.
  cpu::Verdict use_cached(sva::Virtual address, sva::Physical frame, cpu::Access access,
                          bool user_page = false, std::span<const cpu::Physical> entries = {}) {
    cpu::MappingUse shown = {
        .page = cpu::Virtual(address.page().value()),
        .frame = cpu::Physical(frame.value()),
        .access = access,
        .cpu = current,
        .by_user = cpu().privilege_level == 3,
        .user_page = user_page,
        .entries = entries,
        .root = cpu::Physical(root_of(cpu().cr3).value()),
        .by_owner = cpu().privilege_level == 3 && owner != cpu::Owner::kNobody};
    cpu::Verdict verdict = cpu::Verdict::kAllow;
    for (const auto& [id, probe] : mapping_probes) {
      verdict = std::max(verdict, probe(shown));
    }
    used_frame = sva::Physical(shown.frame.value());
    return verdict;
  }

  template <typename T>
  void poke(sva::Physical address, const T& value) {
    gate_.poke(cpu::Physical(address.value()), std::as_bytes(std::span(&value, 1)));
  }
  template <typename T>
  T peek(sva::Physical address) const {
    return gate_.peek<T>(cpu::Physical(address.value())).value();
  }

  // Makes `address` a leaf of level `leaf` (1 is a 4 KiB page), adding tables as needed.
  void map(sva::Physical root, sva::Virtual address, sva::Physical frame, unsigned leaf = 1,
           unsigned levels = 4) {
    const auto entry_in = [address](sva::Physical table, unsigned level) {
      return table + (8 * ((address.value() >> (3 + (9 * level))) % 512));
    };
    sva::Physical table = root;
    for (unsigned level = levels; level > leaf; --level) {
      if (peek<std::uint64_t>(entry_in(table, level)) == 0) {
        poke(entry_in(table, level), new_table().value() | 3);
      }
      table = root_of(peek<std::uint64_t>(entry_in(table, level)));
    }
    poke(entry_in(table, leaf), frame.value() | (leaf > 1 ? 0x81 : 1));
  }
  sva::Physical new_table() { return std::exchange(next_table_, next_table_ + sva::kPageSize); }

  std::array<cpu::Registers, 2> cpus = {};
  std::array<cpu::VmxPointers, 2> vmx = {};
  cpu::CpuIndex current = 0;
  cpu::Steps steps = 0;
  std::map<unsigned, cpu::InstructionProbe> probes;
  std::map<unsigned, cpu::MappingProbe> mapping_probes;
  std::map<unsigned, cpu::CrossingProbe> crossing_probes;
  cpu::VectorState vectors = {};
  cpu::Owner owner = cpu::Owner::kNobody;
  std::map<std::uint32_t, std::uint64_t> msrs;
  std::vector<sva::Physical> rechecked;
  sva::Physical used_frame;
  std::optional<std::string> stop_reason;
  std::map<cpu::InterruptProbeId, cpu::InterruptProbe> interrupt_probes;

 private:
  void memory_changed(cpu::Physical /*address*/, std::size_t /*size*/) override {}
  void revoke_direct_access(cpu::Physical /*first*/, std::uint64_t /*size*/) override {}

  emulator::Ram ram_{kRamSize};
  mutable emulator::MemoryGate gate_{ram_, *this};
  mutable emulator::DmaGate dma_{gate_, [](const cpu::InterruptMessage&) { return true; }};
  unsigned next_probe_ = 0;
  sva::Physical next_table_{0x10'0000};
};

}  // namespace monitors
