#include "monitors/devices/vmx_frames.h"

#include <algorithm>
#include <array>

namespace monitors {
namespace {

constexpr std::uint32_t kControls = 0x4002;
constexpr std::uint32_t kSecondaryControls = 0x401e;
constexpr std::uint32_t kEptPointer = 0x201a;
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
  return !frames_.empty() && frames_.contains(frame.page().value());
}

void VmxFrames::gather() const {
  if (!frames_.empty()) {
    frames_.clear();
    searched_.clear();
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
    for (std::uint32_t entry = 0; entry < count; ++entry) {
      frames_.insert((first + (entry * kMsrEntrySize)).page().value());
    }
  }
  if ((controls & kHasEpt) != 0) {
    gather_tables(root_of(field<std::uint64_t>(vmcs, kEptPointer)), kEptLevels);
  }
}

// An empty root does not count: hypervisors free theirs a moment before they clear the VMCS.
void VmxFrames::gather_tables(sva::Physical table, unsigned level) const {
  using Table = std::array<std::uint64_t, sva::kPageSize / sizeof(std::uint64_t)>;
  if (level == 1 || searched_.size() >= kMostTablesSearched ||
      !searched_.insert(table.value() + level).second) {
    return;
  }
  const Table entries =
      hardware_.memory().peek<Table>(cpu::Physical(table.value())).value_or(Table());
  for (const std::uint64_t entry : entries) {
    // An entry that can be written but not read marks a device's page, and leads nowhere.
    if ((entry & kEptRights) == 0 || (entry & 3) == 2 || (entry & kLargePage) != 0) {
      continue;
    }
    if (level == kEptLevels) {
      frames_.insert(table.value());
    }
    frames_.insert(root_of(entry).value());
    gather_tables(root_of(entry), level - 1);
  }
}

void VmxFrames::visit(sva::StateVisitor& visitor) {
  visitor.field("entered", entered_);
  gathered_at_.reset();
}

}  // namespace monitors
