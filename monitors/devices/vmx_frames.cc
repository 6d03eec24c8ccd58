#include "monitors/devices/vmx_frames.h"

#include <algorithm>
#include <array>

namespace monitors {
namespace {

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

VmxFrames::VmxFrames(Hardware& hardware)
    : hardware_(hardware), reader_(hardware), hooks_(hardware) {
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

// The frame of one that was cleared may hold anything by now, but hardly its old revision too.
bool VmxFrames::is_launched(const Entered& vmcs) const {
  const cpu::Physical state(vmcs.frame.value() +
                            hardware_.vmcs_offset(cpu::kVmcsLaunchState).value_or(0));
  return hardware_.memory().peek<std::uint32_t>(state) == 1U &&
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
  using enum sva::VmxStructure;
  const sva::VmSettings settings = reader_.settings(vmcs);
  for (const sva::VmxStructure structure :
       {kLowIoBitmap, kHighIoBitmap, kMsrBitmap, kEntryLoadList, kExitStoreList, kExitLoadList,
        kModificationLog, kVirtualApicPage, kVmreadBitmap, kVmwriteBitmap, kShadowVmcs,
        kExceptionInformation, kEptPointerList}) {
    const auto [first, size] = settings[structure];
    for (sva::Physical page = first.page(); size != 0 && page < first + size;
         page = page + sva::kPageSize) {
      frames_.insert(page.value());
    }
  }
  if (settings[kEptTable].size != 0) {
    gather_root(settings[kEptTable].first);
  }
  if (const auto [list, size] = settings[kEptPointerList]; size != 0) {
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
