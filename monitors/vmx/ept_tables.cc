#include "monitors/vmx/ept_tables.h"

namespace monitors {
namespace {

constexpr std::uint64_t kRights = 7;
constexpr std::uint64_t kLargePage = 0x80;
constexpr unsigned kLevels = 4;

}  // namespace

auto EptTables::record_of(sva::Physical frame) const -> const Record* {
  const auto index = records_.empty() ? std::nullopt : hardware_.frame_index(frame);
  return index && records_[*index].witness != 0 ? &records_[*index] : nullptr;
}

void EptTables::note_walk(sva::Physical entry, std::uint64_t value, bool is_in_root) {
  const sva::Physical parent_entry = std::exchange(last_entry_, entry);
  const auto index = hardware_.frame_index(entry);
  if (!index || (value & kRights) == 0) {
    return;
  }
  records_.resize(hardware_.frame_count());
  const Record record = {.witness = root_of(value).value() + entry.page_offset() + 1,
                         .parent_entry = is_in_root ? sva::Physical() : parent_entry};
  if (std::exchange(records_[*index], record).witness == 0) {
    hardware_.recheck_mappings(cpu::Physical(entry.page().value()), sva::kPageSize,
                               cpu::Privilege::kAny);
  }
}

bool EptTables::leads_to(sva::Physical entry, sva::Physical frame,
                         std::uint64_t forbidden_bits) const {
  const std::uint64_t value =
      hardware_.memory().peek<std::uint64_t>(cpu::Physical(entry.value())).value_or(0);
  return (value & kRights) != 0 && (value & forbidden_bits) == 0 && root_of(value) == frame;
}

bool EptTables::is_linked(sva::Physical frame) const {
  for (unsigned level = 1; level < kLevels && !is_running_root_(frame); ++level) {
    const Record* record = record_of(frame);
    if (record == nullptr || !leads_to(record->parent_entry, frame, kLargePage)) {
      return false;
    }
    frame = record->parent_entry.page();
  }
  return is_running_root_(frame);
}

bool EptTables::is_table(sva::Physical frame) const {
  const Record* record = record_of(frame);
  if (record == nullptr) {
    return false;
  }
  const sva::Physical witness(record->witness - 1);
  return leads_to(frame.page() + witness.page_offset(), witness.page(), 0) ||
         is_linked(frame.page());
}

void EptTables::forget_if_freed(sva::Physical frame) {
  if (was_met(frame) && !is_table(frame)) {
    records_[hardware_.frame_index(frame).value()] = {};
  }
}

void EptTables::visit(sva::StateVisitor& visitor) {
  struct Known {
    std::uint64_t index;
    Record record;
  };
  std::vector<Known> known;
  for (std::size_t index = 0; index < records_.size(); ++index) {
    if (records_[index].witness != 0) {
      known.push_back({.index = index, .record = records_[index]});
    }
  }
  visitor.field("EPT tables", known);
  if (visitor.loading()) {
    records_.assign(known.empty() ? 0 : hardware_.frame_count(), {});
    for (const Known& table : known) {
      records_.at(table.index) = table.record;
    }
  }
}

}  // namespace monitors
