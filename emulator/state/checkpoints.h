// Copies of a machine's state to go back to, within one process. They share the pages that they
// have in common, and those lie in a temporary file, so that RAM holds only tables.
#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "emulator/state/sections.h"

namespace emulator {

class Checkpoints {
 public:
  // May be dropped in any order, and may outlive this object.
  struct Tables;
  using Checkpoint = std::shared_ptr<const Tables>;

  // All sections must have been added.
  explicit Checkpoints(const Sections& sections);
  ~Checkpoints();

  // Both belong between steps, take time in proportion to the pages that differ, and throw
  // InputError if the temporary file fails.
  Checkpoint take();
  void restore(const Checkpoint& checkpoint);
  // Of the pages that are held.
  std::uint64_t bytes() const;

  class Pool;

 private:
  class Follower;

  std::shared_ptr<Pool> pool_;
  std::vector<Follower> followers_;
};

}  // namespace emulator
