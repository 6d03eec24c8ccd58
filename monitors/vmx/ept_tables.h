// Which frames are extended page tables. A hypervisor says nothing when it frees one, but clears a
// frame before a guest gets it. So a frame is a table while the last entry that a walk used in it
// is still there.
#pragma once

#include <cstdint>
#include <vector>

#include "monitors/hardware.h"

namespace monitors {

class EptTables {
 public:
  explicit EptTables(Hardware& hardware) : hardware_(hardware) {}

  void note_walk(sva::Physical entry, std::uint64_t value);
  bool is_table(sva::Physical frame) const;
  // For a frame that a guest uses, so that nothing which the guest writes makes it a table again.
  void forget_if_freed(sva::Physical frame);

  void visit(sva::StateVisitor& visitor);

 private:
  // The frame that an entry leads to, plus the entry's offset, plus one; 0 for none.
  using Witness = std::uint64_t;

  Hardware& hardware_;
  std::vector<Witness> witnesses_;  // by the frame's index; empty until the first walk
};

}  // namespace monitors
