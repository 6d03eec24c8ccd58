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

#include "monitors/hardware.h"

namespace monitors {

class FakeHardware final : public Hardware, private emulator::MemoryCaches {
 public:
  static constexpr std::uint64_t kRamSize = 8 << 20;

  // In long mode with four levels.
  FakeHardware() {
    for (cpu::Registers& each : cpus) {
      each.cr0 = 1U << 31;
      each.efer = 1U << 10;
    }
  }

  emulator::MemoryGate& memory() const override { return gate_; }
  cpu::Steps position() const override { return steps; }
  cpu::CpuIndex running() const override { return current; }
  cpu::Registers registers(cpu::CpuIndex cpu) const override { return cpus.at(cpu); }
  cpu::ProbeId add_probe(const cpu::InstructionProbe& probe) override {
    probes[next_probe_] = probe;
    return cpu::ProbeId{next_probe_++};
  }
  void remove_probe(cpu::ProbeId probe) override { probes.erase(static_cast<unsigned>(probe)); }
  void add_probe_bitcode(std::span<const std::byte> /*bitcode*/) override {}
  void request_stop(std::string reason) override { stop_reason = std::move(reason); }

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
      if (probes.contains(id) && probe.filter.privilege != excluded &&
          probe.filter.address.value_or(cpu().rip) == cpu().rip &&
          probe.filter.instruction_class.value_or(kind) == kind) {
        verdict = std::max(verdict, probe.function(probe.state, &event));
      }
    }
    ++steps;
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
        poke(entry_in(table, level), new_table().value() | 1);
      }
      table = root_of(peek<std::uint64_t>(entry_in(table, level)));
    }
    poke(entry_in(table, leaf), frame.value() | (leaf > 1 ? 0x81 : 1));
  }
  sva::Physical new_table() { return std::exchange(next_table_, next_table_ + sva::kPageSize); }

  std::array<cpu::Registers, 2> cpus = {};
  cpu::CpuIndex current = 0;
  cpu::Steps steps = 0;
  std::map<unsigned, cpu::InstructionProbe> probes;
  std::optional<std::string> stop_reason;

 private:
  void memory_changed(cpu::Physical /*address*/, std::size_t /*size*/) override {}
  void revoke_direct_access(cpu::Physical /*first*/, std::uint64_t /*size*/) override {}

  emulator::Ram ram_{kRamSize};
  mutable emulator::MemoryGate gate_{ram_, *this};
  unsigned next_probe_ = 0;
  sva::Physical next_table_{0x10'0000};
};

}  // namespace monitors
