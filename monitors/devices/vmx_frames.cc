#include "monitors/devices/vmx_frames.h"

#include <algorithm>
#include <array>

namespace monitors {
namespace {

constexpr std::uint32_t kControls = 0x4002;
constexpr std::uint32_t kSecondaryControls = 0x401e;
constexpr std::uint32_t kEptPointer = 0x201a;
constexpr std::uint32_t kVmFunctions = 0x2018;
constexpr std::uint32_t kEptPointerList = 0x2024;
constexpr std::uint64_t kHasVmFunctions = std::uint64_t{1} << (32 + 13);
constexpr std::uint64_t kHasSecondary = 1U << 31;
constexpr std::uint64_t kHasEpt = std::uint64_t{1} << (32 + 1);

struct NamedPage {
  std::uint32_t field;
  unsigned control;  // the bit that puts it to use; the secondary controls start at 32
};
constexpr auto kNamedPages = std::to_array<NamedPage>({
    {0x2000, 25},  // the two I/O bitmaps
    {0x2002, 25},
    {0x2004, 28},       // MSR bitmaps
    {0x200e, 32 + 17},  // log of modified pages
    {0x2012, 21},       // virtual APIC
    {0x2026, 32 + 14},  // bitmaps for VMREAD and VMWRITE
    {0x2028, 32 + 14},
    {0x2800, 32 + 14},  // shadow VMCS
    {0x202a, 32 + 18},  // information for #VE
});

struct MsrList {
  std::uint32_t address;
  std::uint32_t count;
};
constexpr auto kMsrLists =
    std::to_array<MsrList>({{0x2006, 0x400e}, {0x2008, 0x4010}, {0x200a, 0x4014}});
constexpr std::uint32_t kMostMsrs = 4096;
constexpr std::uint64_t kMsrEntrySize = 16;

constexpr unsigned kEptLevels = 4;
constexpr std::uint64_t kEptRights = 7;
constexpr std::uint64_t kLargePage = 0x80;
constexpr std::uint64_t kReservedInRoot = 0xf8;

using Table = std::array<std::uint64_t, sva::kPageSize / sizeof(std::uint64_t)>;

// An entry that can be written but not read marks a device's page, and leads nowhere.
bool is_present(std::uint64_t entry) {
  return (entry & kEptRights) != 0 && (entry & 3) != 2;
}

Table table_at(const Hardware& hardware, sva::Physical frame) {
  return hardware.memory().peek<Table>(cpu::Physical(frame.value())).value_or(Table());
}

}  // namespace

VmxFrames::VmxFrames(Hardware& hardware) : hardware_(hardware), hooks_(hardware) {
  hooks_.observe({.instruction_class = sva::InstructionClass::kVmEntry},
                 [this](const sva::Instruction&) { note_entry(); });
}

void VmxFrames::note_entry() {
  const auto current = hardware_.vmx_pointers(hardware_.running()).current_vmcs;
  const sva::Physical frame(current.value_or(cpu::Physical()).value());
  if (const auto known = std::ranges::find(entered_, frame, &Entered::frame);
      known != entered_.end()) {
    known->header = header_of(frame);
    return;
  }
  std::erase_if(entered_, [this](const Entered& vmcs) { return !is_launched(vmcs); });
  if (current && entered_.size() < kMostVmcs) {
    entered_.push_back({frame, header_of(frame)});
  }
}

template <typename T>
T VmxFrames::field(sva::Physical vmcs, std::uint32_t encoding) const {
  const auto offset = hardware_.vmcs_offset(encoding);
  return offset ? hardware_.memory().peek<T>(cpu::Physical(vmcs.value()) + *offset).value_or(0) : 0;
}

// The frame of one that was cleared may hold anything by now, but hardly its old revision too.
bool VmxFrames::is_launched(const Entered& vmcs) const {
  return field<std::uint32_t>(vmcs.frame, cpu::kVmcsLaunchState) == 1 &&
         header_of(vmcs.frame) == vmcs.header;
}

std::uint64_t VmxFrames::header_of(sva::Physical vmcs) const {
  return hardware_.memory().peek<std::uint64_t>(cpu::Physical(vmcs.value())).value_or(0);
}

bool VmxFrames::holds(sva::Physical frame) const {
  if (gathered_at_ != hardware_.position()) {
    gather();
    gathered_at_ = hardware_.position();
  }
  if (consulted_.contains(frame.page().value())) {
    gathered_at_.reset();
  }
  return frames_.contains(frame.page().value());
}

void VmxFrames::gather() const {
  if (!frames_.empty()) {
    frames_.clear();
    searched_.clear();
    consulted_.clear();
  }
  for (cpu::CpuIndex cpu = 0; cpu < hardware_.cpu_count(); ++cpu) {
    const auto [region, current] = hardware_.vmx_pointers(cpu);
    for (const std::optional<cpu::Physical>& page : {region, current}) {
      if (page) {
        frames_.insert(page->value());
      }
    }
  }
  if (frames_.empty()) {
    return;  // VMX is off everywhere
  }
  for (const Entered& vmcs : entered_) {
    consulted_.insert(vmcs.frame.value());
    if (is_launched(vmcs)) {
      frames_.insert(vmcs.frame.value());
      gather_named_by(vmcs.frame);
    }
  }
}

void VmxFrames::gather_named_by(sva::Physical vmcs) const {
  std::uint64_t controls = field<std::uint32_t>(vmcs, kControls);
  if ((controls & kHasSecondary) != 0) {
    controls |= std::uint64_t{field<std::uint32_t>(vmcs, kSecondaryControls)} << 32;
  }
  for (const NamedPage& page : kNamedPages) {
    if ((controls >> page.control & 1) != 0) {
      frames_.insert(root_of(field<std::uint64_t>(vmcs, page.field)).value());
    }
  }
  for (const MsrList& list : kMsrLists) {
    const sva::Physical first(field<std::uint64_t>(vmcs, list.address));
    const std::uint32_t count = std::min(field<std::uint32_t>(vmcs, list.count), kMostMsrs);
    for (sva::Physical page = first.page(); count != 0 && page < first + (count * kMsrEntrySize);
         page = page + sva::kPageSize) {
      frames_.insert(page.value());
    }
  }
  if ((controls & kHasEpt) != 0) {
    gather_root(root_of(field<std::uint64_t>(vmcs, kEptPointer)));
  }
  if ((controls & kHasVmFunctions) != 0 && (field<std::uint64_t>(vmcs, kVmFunctions) & 1) != 0) {
    const sva::Physical list = root_of(field<std::uint64_t>(vmcs, kEptPointerList));
    frames_.insert(list.value());
    consulted_.insert(list.value());
    for (const std::uint64_t pointer : table_at(hardware_, list)) {
      if (pointer != 0) {
        gather_root(root_of(pointer));
      }
    }
  }
}

// Hypervisors free a root while its VMCS still names it. So one that is empty does not count, nor
// one that holds what no root would.
void VmxFrames::gather_root(sva::Physical root) const {
  if (consulted_.size() >= kMostVmcs * 3 + kMostTablesSearched ||
      !consulted_.insert(root.value()).second) {
    return;
  }
  const Table entries = table_at(hardware_, root);
  const auto is_sound = [this](std::uint64_t entry) {
    return !is_present(entry) ||
           ((entry & kReservedInRoot) == 0 && hardware_.frame_index(root_of(entry)));
  };
  if (std::ranges::any_of(entries, is_present) && std::ranges::all_of(entries, is_sound)) {
    frames_.insert(root.value());
    gather_tables(root, kEptLevels);
  }
}

void VmxFrames::gather_tables(sva::Physical table, unsigned level) const {
  if (level == 1 || searched_.size() >= kMostTablesSearched ||
      !searched_.insert(table.value() + level).second) {
    return;
  }
  consulted_.insert(table.value());
  for (const std::uint64_t entry : table_at(hardware_, table)) {
    if (is_present(entry) && (entry & kLargePage) == 0) {
      frames_.insert(root_of(entry).value());
      gather_tables(root_of(entry), level - 1);
    }
  }
}

void VmxFrames::visit(sva::StateVisitor& visitor) {
  visitor.field("entered", entered_);
  gathered_at_.reset();
}

}  // namespace monitors
