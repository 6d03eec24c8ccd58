// One CPU's address translation: Bochs's page walkers behind our two levels of TLB.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "cpu-model/address.h"
#include "cpu-model/bus.h"
#include "cpu-model/core/fast_tlb.h"
#include "cpu-model/core/tlb.h"
#include "cpu-model/crossing_probe.h"
#include "cpu-model/probe.h"
#include "cpu-model/state_visitor.h"

namespace cpu {

class Core;
class Cpu;

class Mmu {
 public:
  Mmu(Cpu& cpu, Core& core);

  // Raises the guest's fault if there is one, and opens the fast path for the page if it can.
  // `bochs_access` is BX_READ, BX_WRITE, BX_RW or BX_EXECUTE.
  Physical translate(Virtual address, bool user, unsigned bochs_access);
  // Where code at `address` would come from, if the TLB knows. Has no side effects.
  std::optional<Physical> cached_code(Virtual address);
  // The same for eight bytes of data, if a read of them would be plain.
  std::optional<std::uint64_t> cached_word(Virtual address);
  // The virtual address by which the running instruction reached `address`.
  std::optional<Virtual> recently_translated_to(Physical address) const;

  // The reverse.
  std::optional<Physical> recently_translated(Virtual address) const;

  TlbContext context() const;
  // Points the CPU at the fast-path view for its present address space and rights.
  void select_view();
  Owner owner() const { return owner_; }
  void set_owner(Owner owner);

  void flush(Side side, Globals globals);
  void flush_vpid(std::uint16_t vpid, Globals globals);
  void flush_context(TlbContext context);
  void flush_page(TlbContext context, Virtual address, Globals globals);
  void recheck(Physical first, std::uint64_t size, Privilege privilege);
  // A page walker is about to read this entry.
  void note_entry(Physical entry) {
    if (entry_count_ < entries_.size()) entries_[entry_count_++] = entry;
  }
  FastTlb& fast_tlb() { return fast_; }

  void visit(StateVisitor& visitor);

 private:
  struct Use {
    std::uint64_t filled_at;  // names the entry
    std::uint64_t cr3;
    std::uint64_t uses_shown;
    Access access;
    bool operator==(const Use&) const = default;
  };

  bool permits(const Translation& translation, bool user, Access access) const;
  Translation walk(Virtual address, bool user, unsigned bochs_access);
  // Says whether the use is an owned one.
  bool ask_probes(Tlb::Entry& entry, bool user, Access access);
  Use kernels_use_of(const Tlb::Entry& entry, Access access) const;
  void open_fast_path(Tlb::Entry& entry, Access access, bool is_owned);
  void follow_guest_memory();

  Cpu& cpu_;
  Core& core_;
  FastTlb fast_;
  std::optional<FastTlb::Key> selected_;
  unsigned view_ = 0;
  Owner owner_ = Owner::kNobody;
  Tlb data_;
  // Separate, so that the page that is running cannot be evicted in the middle of a block.
  Tlb code_;
  // Entries are tagged by VPID alone, so they are flushed when a guest enters with other values.
  struct GuestMemory {
    std::uint64_t ept_root = 0;
    std::uint64_t apic_access_page = 0;
    bool operator==(const GuestMemory&) const = default;
  } guest_memory_;
  // Newest first. An access touches two pages at most.
  std::array<Translation, 2> recent_ = {};
  std::optional<Use> settled_;  // see MappingUse::is_settled
  std::uint64_t rechecks_ = 0;
  // Of the walk in progress.
  std::array<Physical, 5> entries_ = {};
  std::size_t entry_count_ = 0;
};

}  // namespace cpu
