// The road from an access that missed the fast path to the bus, partly under Bochs's names.
#include <cstring>
#include <span>

#include "cpu-model/cache.h"
#include "cpu-model/core/core.h"
#include "cpu-model/core/cpu.h"
#include "cpu-model/core/mmu.h"
#include "cpu/apic.h"

namespace cpu {
namespace {

Requester requester_for(Cpu& cpu, AccessReason reason) {
  const bool walk = reason >= BX_PDPTR0_ACCESS && reason <= BX_EPT_SPP_PML4E_ACCESS;
  return {walk ? Requester::Kind::kPageWalk : Requester::Kind::kCpuStructure, cpu.index()};
}

Requester requester_for(Cpu& cpu, Physical address) {
  const std::optional<Virtual> linear = cpu.mmu().recently_translated_to(address);
  return {linear ? Requester::Kind::kInstruction : Requester::Kind::kCpuStructure, cpu.index(),
          linear};
}

// Only instructions reach an APIC. A VMCS placed there would make each VM exit cause another.
bool is_local_apic(Cpu& cpu, const Requester& who, Physical address) {
  return who.kind == Requester::Kind::kInstruction && cpu.lapic->is_selected(address.value());
}

bool is_virtual_apic(Cpu& cpu, const Requester& who, Physical address) {
  return who.kind == Requester::Kind::kInstruction && cpu.in_vmx_guest &&
         cpu.is_virtual_apic_page(address.value());
}

// Only aligned 32-bit accesses to a local APIC are defined. Narrower reads work too; all else reads
// zeros or is dropped.
bool is_apic_register(Physical address, std::size_t size) {
  return address.value() % 16 == 0 && size <= 4 && size != 3;
}

// Calls `piece(address, bytes)` for each page. Only a hostile VMX structure has more than one.
template <typename Piece>
void by_page(Physical address, void* data, std::size_t size, Piece piece) {
  std::span<std::byte> rest(static_cast<std::byte*>(data), size);
  while (!rest.empty()) {
    const std::size_t part = std::min<std::size_t>(rest.size(), kPageSize - address.page_offset());
    piece(address, rest.first(part));
    address = address + part;
    rest = rest.subspan(part);
  }
}

void note_in_cache(Cpu& cpu, const Requester& who, Physical address, std::size_t size) {
  Cache* cache = cpu.core.cache();
  if (cache == nullptr || who.kind != Requester::Kind::kInstruction) return;
  if (cpu.in_event) {
    cache->use_as_kernel(address, size);
  } else {
    cache->use(address, size);
  }
}

void read_physical(Cpu& cpu, const Requester& who, Physical start, void* data, unsigned size) {
  if (is_virtual_apic(cpu, who, start)) {
    start = Physical(cpu.VMX_Virtual_Apic_Read(start.value(), size, data));
  }
  by_page(start, data, size, [&](Physical address, std::span<std::byte> bytes) {
    if (!is_local_apic(cpu, who, address)) {
      note_in_cache(cpu, who, address, bytes.size());
      cpu.core.bus().read(who, address, bytes);
    } else if (is_apic_register(address, bytes.size())) {
      cpu.lapic->read(address.value(), bytes.data(), bytes.size());
    } else {
      std::ranges::fill(bytes, std::byte{0});
    }
  });
}

void write_physical(Cpu& cpu, const Requester& who, Physical start, void* data, unsigned size) {
  if (is_virtual_apic(cpu, who, start)) {
    cpu.VMX_Virtual_Apic_Write(start.value(), size, data);
    return;
  }
  by_page(start, data, size, [&](Physical address, std::span<std::byte> bytes) {
    if (!is_local_apic(cpu, who, address)) {
      note_in_cache(cpu, who, address, bytes.size());
      cpu.core.write_memory(who, address, bytes);
    } else if (bytes.size() == 4 && is_apic_register(address, 4)) {
      cpu.lapic->write(address.value(), bytes.data(), bytes.size());
    }
  });
}

void show_guest_walk(Cpu& cpu, AccessReason reason, Physical entry, std::uint64_t value) {
  if (reason < BX_PDPTR0_ACCESS || reason > BX_EPT_PML5E_ACCESS) return;
  const GuestWalkStep step = {.entry = entry,
                              .value = value,
                              .cpu = cpu.index(),
                              .is_ept = reason >= BX_EPT_PTE_ACCESS,
                              .is_in_ept_root = reason == BX_EPT_PML4E_ACCESS};
  if (!cpu.core.probes().allows(step)) cpu.exception(BX_GP_EXCEPTION, 0);
}

}  // namespace

void Cpu::read_slowly(unsigned segment, bx_address address, Operand operand, unsigned bochs_access,
                      void* data) {
  if (address % operand.alignment != 0) exception(BX_GP_EXCEPTION, 0);
  if (access_read_linear(address, operand.size, get_cpl(), bochs_access, operand.checked_bits,
                         data) < 0) {
    exception(int_number(segment), 0);
  }
}

void Cpu::write_slowly(unsigned segment, bx_address address, Operand operand, unsigned level,
                       void* data) {
  if (address % operand.alignment != 0) exception(BX_GP_EXCEPTION, 0);
  if (access_write_linear(address, operand.size, level, BX_WRITE, operand.checked_bits, data) < 0) {
    exception(int_number(segment), 0);
  }
}

void Cpu::write_modified_slowly(void* data, unsigned size) {
  const unsigned first = address_xlation.pages == 1 ? size : address_xlation.len1;
  access_write_physical(address_xlation.paddress1, first, data);
  if (first < size) {
    access_write_physical(address_xlation.paddress2, size - first,
                          static_cast<std::byte*>(data) + first);
  }
}

bx_address Cpu::new_stack_address(bx_segment_reg_t& stack, Bit32u offset, unsigned size) {
  if (!write_virtual_checks(&stack, offset, size)) {
    const bool other_level = stack.selector.rpl != get_cpl();
    exception(BX_SS_EXCEPTION, other_level ? stack.selector.value & ~3U : 0);
  }
  return static_cast<Bit32u>(stack.cache.u.segment.base + offset);
}

}  // namespace cpu

// No pointer into guest memory may outlive an access.
bx_hostpageaddr_t BX_CPU_C::getHostMemAddr(bx_phy_address /*addr*/, unsigned /*rw*/) {
  return 0;
}

void BX_CPU_C::tickle_read_linear(unsigned seg, bx_address offset) {
  if (!IsCanonicalAccess(offset, BX_READ, user_pl)) exception(int_number(seg), 0);
  address_xlation.paddress1 = translate_linear(nullptr, offset, user_pl, BX_READ);
  address_xlation.pages = 1;
  hwbreakpoint_match(offset, 1, BX_READ);
}

void BX_CPU_C::access_read_physical(bx_phy_address paddr, unsigned len, void* data) {
  cpu::Cpu& self = cpu::Cpu::of(this);
  const cpu::Physical address(paddr);
  cpu::read_physical(self, cpu::requester_for(self, address), address, data, len);
}

void BX_CPU_C::access_write_physical(bx_phy_address paddr, unsigned len, void* data) {
  cpu::Cpu& self = cpu::Cpu::of(this);
  const cpu::Physical address(paddr);
  cpu::write_physical(self, cpu::requester_for(self, address), address, data, len);
}

#define SVA_PHYSICAL_ACCESSORS(size, bits)                                                         \
  Bit##bits##u BX_CPU_C::read_physical_##size(bx_phy_address paddr, BxMemtype,                     \
                                              AccessReason reason) {                               \
    cpu::Cpu& self = cpu::Cpu::of(this);                                                           \
    Bit##bits##u value = 0;                                                                        \
    if (reason >= BX_PTE_ACCESS && reason <= BX_PML5E_ACCESS)                                      \
      self.mmu().note_entry(cpu::Physical(paddr));                                                 \
    cpu::read_physical(self, cpu::requester_for(self, reason), cpu::Physical(paddr), &value,       \
                       sizeof value);                                                              \
    if (in_vmx_guest) cpu::show_guest_walk(self, reason, cpu::Physical(paddr), value);             \
    return value;                                                                                  \
  }                                                                                                \
  void BX_CPU_C::write_physical_##size(bx_phy_address paddr, Bit##bits##u val_##bits, BxMemtype,   \
                                       AccessReason reason) {                                      \
    cpu::Cpu& self = cpu::Cpu::of(this);                                                           \
    cpu::write_physical(self, cpu::requester_for(self, reason), cpu::Physical(paddr), &val_##bits, \
                        sizeof val_##bits);                                                        \
  }

SVA_PHYSICAL_ACCESSORS(byte, 8)
SVA_PHYSICAL_ACCESSORS(word, 16)
SVA_PHYSICAL_ACCESSORS(dword, 32)
SVA_PHYSICAL_ACCESSORS(qword, 64)
