#include "cpu-model/core/mmu.h"

#include <bit>
#include <cstring>
#include <utility>

#include "cpu-model/cache.h"
#include "cpu-model/core/core.h"
#include "cpu-model/core/cpu.h"

namespace cpu {
namespace {

constexpr unsigned kDataSets = 2048;
constexpr unsigned kCodeSets = 512;
// In the key of every user-mode view, and of no other. The owner takes the bits above.
constexpr std::uint32_t kUserRights = 1;

// Bochs's walkers return these in the low bits of the address.
constexpr std::uint64_t kNoExecute = 1;
constexpr std::uint64_t kWritable = 2;
constexpr std::uint64_t kUser = 4;
constexpr std::uint64_t kGlobal = 0x100;

Access access_of(unsigned bochs_access) {
  if (bochs_access == BX_EXECUTE) return Access::kFetch;
  return bochs_access == BX_READ ? Access::kRead : Access::kWrite;
}

}  // namespace

Mmu::Mmu(Cpu& cpu, Core& core)
    : cpu_(cpu),
      core_(core),
      data_(kDataSets,
            [this](const Tlb::Entry& entry) { fast_.drop(entry.translation.page, entry.copies); }),
      code_(kCodeSets,
            [this](const Tlb::Entry& entry) { fast_.drop(entry.translation.page, entry.copies); }) {
}

TlbContext Mmu::context() const {
  const bool tagged = cpu_.in_vmx_guest && cpu_.vmcs.vmexec_ctrls2.VPID_ENABLE();
  return {.vpid = static_cast<std::uint16_t>(tagged ? cpu_.vmcs.vpid : 0),
          .pcid = static_cast<std::uint16_t>(cpu_.cr4.get_PCIDE() ? cpu_.cr3 & 0xfff : 0)};
}

// Everything that `permits` reads is part of the key.
void Mmu::select_view() {
  if (cpu_.in_vmx_guest) follow_guest_memory();
  const std::uint32_t rights =
      cpu_.user_pl ? kUserRights | (static_cast<std::uint32_t>(owner_) << 1)
                   : (cpu_.cr0.val32 & (BX_CR0_WP_MASK | BX_CR0_PG_MASK)) | cpu_.get_AC() |
                         (cpu_.cr4.val32 & (BX_CR4_SMEP_MASK | BX_CR4_SMAP_MASK));
  const FastTlb::Key key = {context(), rights};
  if (std::exchange(selected_, key) != key) view_ = fast_.select(key);
  // Only the slow path checks alignment and debug registers.
  const bool checked = cpu_.alignment_check() || cpu_.dr7.get_bp_enabled() != 0;
  cpu_.fast_view = checked ? &FastTlb::blank() : &fast_.view(view_);
}

void Mmu::set_owner(Owner owner) {
  if (core_.cache() != nullptr && &core_.running() == &cpu_) core_.cache()->run_as(owner);
  if (std::exchange(owner_, owner) != owner && cpu_.user_pl) {
    select_view();
    cpu_.end_block();
  }
}

void Mmu::follow_guest_memory() {
  const VMCS_CACHE& vmcs = cpu_.vmcs;
  const GuestMemory wanted = {
      vmcs.vmexec_ctrls2.EPT_ENABLE() ? vmcs.eptptr : 0,
      vmcs.vmexec_ctrls2.VIRTUALIZE_APIC_ACCESSES() ? vmcs.apic_access_page | 1 : 0};
  if (wanted != guest_memory_) flush(Side::kGuests, Globals::kFlush);
  guest_memory_ = wanted;
}

bool Mmu::permits(const Translation& translation, bool user, Access access) const {
  using Writes = Translation::Writes;
  if (access == Access::kWrite && translation.writes != Writes::kAllowed &&
      (translation.writes == Writes::kNeedWalk || user || cpu_.cr0.get_WP())) {
    return false;
  }
  if (user) return translation.user;
  if (!translation.user || !cpu_.cr0.get_PG()) return true;
  return access == Access::kFetch ? !cpu_.cr4.get_SMEP()
                                  : !cpu_.cr4.get_SMAP() || cpu_.get_AC() != 0;
}

Translation Mmu::walk(Virtual address, bool user, unsigned bochs_access) {
  const std::uint64_t linear = address.value();
  Bit32u offset_mask = kPageSize - 1;
  std::uint64_t leaf = address.page().value() | kWritable | kUser;
  if (cpu_.cr0.get_PG()) {
    Bit32u protection_key = 0;
    if (cpu_.long_mode()) {
      leaf =
          cpu_.translate_linear_long_mode(linear, offset_mask, protection_key, user, bochs_access);
    } else if (cpu_.cr4.get_PAE()) {
      leaf = cpu_.translate_linear_PAE(linear, offset_mask, user, bochs_access);
    } else {
      leaf = cpu_.translate_linear_legacy(linear, offset_mask, user, bochs_access);
    }
  }
  std::uint64_t physical = (leaf & ~std::uint64_t{offset_mask}) | (linear & offset_mask);
  if (cpu_.in_vmx_guest && cpu_.vmcs.vmexec_ctrls2.EPT_ENABLE()) {
    physical = cpu_.translate_guest_physical(physical, linear, /*guest_laddr_valid=*/true,
                                             /*is_page_walk=*/false, leaf & kUser, leaf & kWritable,
                                             leaf & kNoExecute, bochs_access);
  }
  using Writes = Translation::Writes;
  const Writes once_dirty = (leaf & kWritable) != 0 ? Writes::kAllowed : Writes::kIgnoringRights;
  return {.page = address.page(),
          .frame = Physical(physical).page(),
          .context = context(),
          .size_shift = static_cast<std::uint8_t>(std::countr_one(offset_mask)),
          .user = (leaf & kUser) != 0,
          .global = (leaf & kGlobal) != 0,
          .writes = access_of(bochs_access) == Access::kWrite ? once_dirty : Writes::kNeedWalk};
}

Physical Mmu::translate(Virtual address, bool user, unsigned bochs_access) {
  if (!cpu_.long_mode()) address = Virtual(static_cast<std::uint32_t>(address.value()));
  const Access access = access_of(bochs_access);
  Tlb& tlb = access == Access::kFetch ? code_ : data_;
  entry_count_ = 0;
  Tlb::Entry* entry = tlb.find(context(), address.page());
  if (entry == nullptr || !permits(entry->translation, user, access)) {
    // As on hardware, a fault comes from the tables in memory, and takes the entry with it.
    if (entry != nullptr) tlb.drop(*entry);
    entry = &tlb.fill(walk(address, user, bochs_access));
  } else if (!cpu_.user_pl && !user &&
             ((access == Access::kRead && fast_.view(view_).allows(access, address, 1)) ||
              settled_ == kernels_use_of(*entry, access))) {
    // Bochs reads descriptor tables by this road, and Linux has VERW do so at each system call.
    recent_ = {entry->translation, recent_[0]};
    return entry->translation.frame + address.page_offset();
  }
  const bool is_owned = core_.probes().must_ask(user, access, entry->translation.frame) &&
                        ask_probes(*entry, user, access);
  if (access == Access::kFetch && core_.probes().note_fetch(address, entry->translation.frame)) {
    core_.code().clear_probed_addresses(entry->translation.frame, core_.probes());
  }
  if (user == cpu_.user_pl && permits(entry->translation, user, access)) {
    open_fast_path(*entry, access, is_owned);
  }
  if (access != Access::kFetch) recent_ = {entry->translation, recent_[0]};
  return entry->translation.frame + address.page_offset();
}

bool Mmu::ask_probes(Tlb::Entry& entry, bool user, Access access) {
  Translation& translation = entry.translation;
  MappingUse use = {.page = translation.page,
                    .frame = translation.frame,
                    .access = access,
                    .cpu = cpu_.index(),
                    .by_user = user,
                    .user_page = translation.user && cpu_.cr0.get_PG() != 0,
                    .entries = {entries_.data(), cpu_.long_mode() ? entry_count_ : 0},
                    .root = Physical(cpu_.cr3).page(),
                    .in_vmx_guest = cpu_.in_vmx_guest,
                    .by_owner = user && owner_ != Owner::kNobody && !cpu_.in_event};
  const std::uint64_t rechecks = rechecks_;
  const Verdict verdict = core_.probes().ask(use);
  if (verdict == Verdict::kFault) cpu_.exception(BX_GP_EXCEPTION, 0);
  if (verdict == Verdict::kSkip) {
    fast_.drop(translation.page, entry.copies);
    translation.frame = use.frame.page();
  }
  if (use.is_settled && verdict == Verdict::kAllow && !user && access != Access::kFetch &&
      rechecks == rechecks_) {
    settled_ = kernels_use_of(entry, access);
  }
  return use.is_owned && use.by_owner;
}

Mmu::Use Mmu::kernels_use_of(const Tlb::Entry& entry, Access access) const {
  return {entry.filled_at, cpu_.cr3, core_.probes().uses_shown(), access};
}

void Mmu::recheck(Physical first, std::uint64_t size, Privilege privilege) {
  settled_.reset();
  ++rechecks_;
  if (privilege == Privilege::kUser) {
    fast_.revoke_where(kUserRights, first, size);
  } else {
    fast_.revoke(first, size, /*writes_only=*/false);
  }
  if (privilege != Privilege::kUser || cpu_.user_pl) cpu_.end_block();
}

void Mmu::open_fast_path(Tlb::Entry& entry, Access access, bool is_owned) {
  const Virtual page = entry.translation.page;
  const Physical frame = entry.translation.frame;
  const Access first = access == Access::kFetch ? Access::kFetch : Access::kRead;
  const auto direct = [&](Access wanted) {
    return is_owned ? core_.bus().direct_for_owner(frame, wanted)
                    : core_.bus().direct(frame, wanted);
  };
  const std::byte* host = direct(first);
  if (host == nullptr || cpu_.is_apic_page(frame)) return;
  const auto allow = [&](Access allowed) {
    fast_.view(view_).allow(allowed, page, frame, host);
    entry.copies |= 1U << view_;
  };
  allow(first);
  // Read-modify-write instructions ask about the write alone, so it needs the read's grant too.
  if (access == Access::kWrite && !core_.code().holds_code(frame) &&
      direct(Access::kWrite) == host) {
    allow(Access::kWrite);
  }
}

std::optional<Physical> Mmu::cached_code(Virtual address) {
  const Tlb::Entry* entry = code_.find(context(), address.page());
  if (entry == nullptr) return std::nullopt;
  return entry->translation.frame + address.page_offset();
}

std::optional<std::uint64_t> Mmu::cached_word(Virtual address) {
  std::uint64_t word = 0;
  const Tlb::Entry* entry = data_.find(context(), address.page());
  if (entry == nullptr || address.page_offset() > kPageSize - sizeof word) return std::nullopt;
  const std::byte* host = core_.bus().direct(entry->translation.frame, Access::kRead);
  if (host == nullptr) return std::nullopt;
  std::memcpy(&word, host + address.page_offset(), sizeof word);
  return word;
}

std::optional<Virtual> Mmu::recently_translated_to(Physical address) const {
  for (const Translation& translation : recent_) {
    if (translation.frame == address.page()) return translation.page + address.page_offset();
  }
  return std::nullopt;
}

std::optional<Physical> Mmu::recently_translated(Virtual address) const {
  for (const Translation& translation : recent_) {
    if (translation.page == address.page()) return translation.frame + address.page_offset();
  }
  return std::nullopt;
}

void Mmu::flush(Side side, Globals globals) {
  data_.flush(side, globals);
  code_.flush(side, globals);
  fast_.clear();
  cpu_.end_block();
}

void Mmu::flush_vpid(std::uint16_t vpid, Globals globals) {
  data_.flush_vpid(vpid, globals);
  code_.flush_vpid(vpid, globals);
}

void Mmu::flush_context(TlbContext context) {
  data_.flush_context(context);
  code_.flush_context(context);
  fast_.clear_context(context);
  cpu_.end_block();
}

void Mmu::flush_page(TlbContext context, Virtual address, Globals globals) {
  data_.flush_page(context, address, globals);
  code_.flush_page(context, address, globals);
  cpu_.end_block();
}

void Mmu::visit(StateVisitor& visitor) {
  data_.visit(visitor, "data-tlb");
  code_.visit(visitor, "code-tlb");
  visitor.field("guest-memory", guest_memory_);
  if (visitor.loading()) fast_.clear();
}

}  // namespace cpu

// Bochs's names for the above.

bx_phy_address BX_CPU_C::translate_linear(bx_TLB_entry* /*entry*/, bx_address laddr, unsigned user,
                                          unsigned rw) {
  return cpu::Cpu::of(this).mmu().translate(cpu::Virtual(laddr), user != 0, rw).value();
}

void BX_CPU_C::TLB_flush() {
  cpu::Mmu& mmu = cpu::Cpu::of(this).mmu();
  mmu.flush(mmu.context().side(), cpu::Globals::kFlush);
  mmu.select_view();  // a write to DR7 ends here
}

void BX_CPU_C::TLB_flushNonGlobal() {
  cpu::Mmu& mmu = cpu::Cpu::of(this).mmu();
  mmu.flush(mmu.context().side(), cpu::Globals::kKeep);
}

void BX_CPU_C::TLB_invlpg(bx_address laddr) {
  cpu::Mmu& mmu = cpu::Cpu::of(this).mmu();
  mmu.flush_page(mmu.context(), cpu::Virtual(laddr), cpu::Globals::kFlush);
}
