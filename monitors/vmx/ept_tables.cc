#include "monitors/vmx/ept_tables.h"

#include <utility>

namespace monitors {
namespace {

constexpr std::uint64_t kRights = 7;

}  // namespace

void EptTables::note_walk(sva::Physical entry, std::uint64_t value) {
  const auto index = hardware_.frame_index(entry);
  if (!index || (value & kRights) == 0) {
    return;
  }
  witnesses_.resize(hardware_.frame_count());
  if (std::exchange(witnesses_[*index], root_of(value).value() + entry.page_offset() + 1) == 0) {
    hardware_.recheck_mappings(cpu::Physical(entry.page().value()), sva::kPageSize,
                               cpu::Privilege::kAny);
  }
}

bool EptTables::is_table(sva::Physical frame) const {
  const auto index = hardware_.frame_index(frame);
  if (!index || witnesses_.empty() || witnesses_[*index] == 0) {
    return false;
  }
  const sva::Physical witness(witnesses_[*index] - 1);
  const cpu::Physical entry(frame.page().value() + witness.page_offset());
  const std::uint64_t value = hardware_.memory().peek<std::uint64_t>(entry).value_or(0);
  return (value & kRights) != 0 && root_of(value) == witness.page();
}

void EptTables::forget_if_freed(sva::Physical frame) {
  const auto index = hardware_.frame_index(frame);
  if (index && !witnesses_.empty() && witnesses_[*index] != 0 && !is_table(frame)) {
    witnesses_[*index] = 0;
  }
}

void EptTables::visit(sva::StateVisitor& visitor) {
  struct Known {
    std::uint64_t index;
    Witness witness;
  };
  std::vector<Known> known;
  for (std::size_t index = 0; index < witnesses_.size(); ++index) {
    if (witnesses_[index] != 0) {
      known.push_back({.index = index, .witness = witnesses_[index]});
    }
  }
  visitor.field("EPT tables", known);
  if (visitor.loading()) {
    witnesses_.assign(known.empty() ? 0 : hardware_.frame_count(), 0);
    for (const Known& table : known) {
      witnesses_.at(table.index) = table.witness;
    }
  }
}

}  // namespace monitors
