// Which frames are extended page tables, of those that walks have met. A hypervisor says nothing
// when it frees one, and may leave the entries above it, but clears a frame before a guest gets it.
// So a frame is a table while the last entry that a walk used in it is still there, or while the
// EPT of a running guest leads to it.
#pragma once

#include <cstdint>
#include <functional>
#include <utility>
#include <vector>

#include "monitors/hardware.h"

namespace monitors {

class EptTables {
 public:
  EptTables(Hardware& hardware, std::function<bool(sva::Physical)> is_running_root)
      : hardware_(hardware), is_running_root_(std::move(is_running_root)) {}

  bool was_met(sva::Physical frame) const { return record_of(frame) != nullptr; }
  // For each entry that a walk reads, in order.
  void note_walk(sva::Physical entry, std::uint64_t value, bool is_in_root);
  bool is_table(sva::Physical frame) const;
  // For a frame that a guest uses, so that nothing which the guest writes makes it a table again.
  void forget_if_freed(sva::Physical frame);

  void visit(sva::StateVisitor& visitor);

 private:
  struct Record {
    // The frame that the last entry led to, plus the entry's offset, plus one; 0 for no table.
    std::uint64_t witness = 0;
    sva::Physical parent_entry = {};
  };

  const Record* record_of(sva::Physical frame) const;
  bool leads_to(sva::Physical entry, sva::Physical frame, std::uint64_t forbidden_bits) const;
  bool is_linked(sva::Physical frame) const;

  Hardware& hardware_;
  std::function<bool(sva::Physical)> is_running_root_;
  std::vector<Record> records_;  // by the frame's index; empty until the first walk
  sva::Physical last_entry_;     // of the walk in progress
};

}  // namespace monitors
