#include "monitors/vmx/vmcs.h"

#include <algorithm>
#include <cstring>

namespace monitors {
namespace {

using sva::VmxStructure;

constexpr unsigned kSecondary = 32;
constexpr std::uint64_t kHasSecondary = 1U << 31;
constexpr std::uint64_t kHasVmFunctions = std::uint64_t{1} << (kSecondary + 13);
constexpr std::uint64_t kPostsInterrupts = 1U << 7;
constexpr std::uint64_t kDescriptorSize = 64;

struct NamedPage {
  VmxStructure kind;
  VmcsField field;
  unsigned control;  // the bit that puts it to use
};
constexpr auto kNamedPages = std::to_array<NamedPage>({
    {VmxStructure::kLowIoBitmap, VmcsField::kLowIoBitmap, 25},
    {VmxStructure::kHighIoBitmap, VmcsField::kHighIoBitmap, 25},
    {VmxStructure::kMsrBitmap, VmcsField::kMsrBitmap, 28},
    {VmxStructure::kVirtualApicPage, VmcsField::kVirtualApicPage, 21},
    {VmxStructure::kApicAccessPage, VmcsField::kApicAccessPage, kSecondary},
    {VmxStructure::kEptTable, VmcsField::kEptPointer, kSecondary + 1},
    {VmxStructure::kVmreadBitmap, VmcsField::kVmreadBitmap, kSecondary + 14},
    {VmxStructure::kVmwriteBitmap, VmcsField::kVmwriteBitmap, kSecondary + 14},
    {VmxStructure::kShadowVmcs, VmcsField::kLinkPointer, kSecondary + 14},
    {VmxStructure::kModificationLog, VmcsField::kModificationLog, kSecondary + 17},
    {VmxStructure::kExceptionInformation, VmcsField::kExceptionInformation, kSecondary + 18},
});

struct MsrList {
  VmxStructure kind;
  VmcsField address;
  VmcsField count;
};
constexpr auto kMsrLists = std::to_array<MsrList>({
    {VmxStructure::kEntryLoadList, VmcsField::kEntryLoadList, VmcsField::kEntryLoadCount},
    {VmxStructure::kExitStoreList, VmcsField::kExitStoreList, VmcsField::kExitStoreCount},
    {VmxStructure::kExitLoadList, VmcsField::kExitLoadList, VmcsField::kExitLoadCount},
});

// Packs an encoding's width, type and index.
constexpr std::size_t place_of(std::size_t encoding) {
  return ((encoding >> 13) % 4 * 256) + ((encoding >> 10) % 4 * 64) + ((encoding >> 1) % 64);
}

}  // namespace

VmcsReader::VmcsReader(const Hardware& hardware) : hardware_(hardware) {
  for (std::uint32_t place = 0; place < offsets_.size(); ++place) {
    const std::uint32_t encoding = (place / 256) << 13 | (place / 64 % 4) << 10 | (place % 64) << 1;
    const std::uint64_t offset = hardware.vmcs_offset(encoding).value_or(0);
    offsets_.at(place) = offset <= sva::kPageSize - sizeof(std::uint64_t) ? offset : 0;
  }
}

auto VmcsReader::page_of(sva::Physical vmcs) const -> Page {
  static constexpr std::array<std::byte, sva::kPageSize> kBlank = {};
  const Page page = hardware_.memory().view(cpu::Physical(vmcs.value()), sva::kPageSize);
  return page.empty() ? kBlank : page;
}

[[gnu::always_inline]] inline std::uint64_t VmcsReader::read(Page vmcs, VmcsField field) const {
  const std::size_t offset = offsets_[place_of(static_cast<std::size_t>(field))];
  std::uint64_t value = 0;
  std::memcpy(&value, &vmcs[offset], sizeof value);
  return offset == 0 ? 0 : value & (~std::uint64_t{0} >> (64 - (8 * size_of(field))));
}

sva::VmSettings VmcsReader::settings(sva::Physical vmcs) const {
  return settings(page_of(vmcs));
}

sva::VmSettings VmcsReader::settings(Page vmcs) const {
  using enum VmcsField;
  sva::VmSettings settings = {
      .execution_controls = read(vmcs, kControls),
      .exit_controls = static_cast<std::uint32_t>(read(vmcs, kExitControls)),
      .entry_controls = static_cast<std::uint32_t>(read(vmcs, kEntryControls))};
  std::uint64_t& controls = settings.execution_controls;
  if ((controls & kHasSecondary) != 0) {
    controls |= read(vmcs, kSecondaryControls) << kSecondary;
  }
  const auto name = [&settings](VmxStructure kind, sva::Physical first, std::uint64_t size) {
    settings.structures[static_cast<std::size_t>(kind)] = {.first = first, .size = size};
  };
  for (const NamedPage& page : kNamedPages) {
    if ((controls >> page.control & 1) != 0) {
      name(page.kind, root_of(read(vmcs, page.field)), sva::kPageSize);
    }
  }
  for (const MsrList& list : kMsrLists) {
    const std::uint64_t count = std::min(read(vmcs, list.count), sva::kMostListedMsrs + 1);
    if (count != 0) {
      name(list.kind, sva::Physical(read(vmcs, list.address)), count * sva::kMsrEntrySize);
    }
  }
  if ((read(vmcs, kPinControls) & kPostsInterrupts) != 0) {
    name(VmxStructure::kPostedInterrupts, sva::Physical(read(vmcs, kPostedInterrupts)),
         kDescriptorSize);
  }
  if ((controls & kHasVmFunctions) != 0 && (read(vmcs, kVmFunctions) & 1) != 0) {
    name(VmxStructure::kEptPointerList, root_of(read(vmcs, kEptPointerList)), sva::kPageSize);
  }
  return settings;
}

void VmcsReader::read(sva::VmEntry& entry) const {
  using enum VmcsField;
  const Page vmcs = page_of(entry.vmcs);
  entry.settings = settings(vmcs);
  entry.guest_efer = read(vmcs, kGuestEfer);
  entry.at_exit = {.rip = read(vmcs, kHostRip),
                   .rsp = read(vmcs, kHostRsp),
                   .cr0 = read(vmcs, kHostCr0),
                   .cr3 = read(vmcs, kHostCr3),
                   .cr4 = read(vmcs, kHostCr4),
                   .efer = read(vmcs, kHostEfer),
                   .fs_base = read(vmcs, kHostFsBase),
                   .gs_base = read(vmcs, kHostGsBase),
                   .task_base = read(vmcs, kHostTaskBase),
                   .gdt_base = read(vmcs, kHostGdtBase),
                   .idt_base = read(vmcs, kHostIdtBase),
                   .sysenter_cs = read(vmcs, kHostSysenterCs),
                   .sysenter_esp = read(vmcs, kHostSysenterEsp),
                   .sysenter_eip = read(vmcs, kHostSysenterEip),
                   .code_selector = read(vmcs, kHostCodeSelector),
                   .task_selector = read(vmcs, kHostTaskSelector)};
}

}  // namespace monitors
