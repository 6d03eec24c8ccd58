// State that is too large to copy or hash whole: RAM, and what the guest has written to a disk. It
// is a row of pages that start out blank, and it knows which of them changed.
#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>
#include <vector>

#include "cpu-model/address.h"
#include "cpu-model/state_visitor.h"
#include "emulator/bytes.h"

namespace emulator {

class PagedState {
 public:
  // Each user keeps its own, so that none hides a change from another. 0 is the very beginning.
  using Epoch = std::uint32_t;

  virtual ~PagedState() = default;

  // The pages that may have changed since `mark`, in order; `mark` then moves to the present.
  // Which they are depends on the engine.
  std::vector<std::uint64_t> take_changes(Epoch& mark);

  virtual std::uint64_t page_count() const = 0;
  // Empty if the page is blank. Good until the next call.
  virtual ByteView page(std::uint64_t number) = 0;
  // Takes a whole page, or nothing to make it blank.
  virtual void set_page(std::uint64_t number, ByteView contents) = 0;

  // Of the contents alone. Reads only the pages that changed since the last call.
  std::uint64_t digest();
  // The number and contents of each page that is not blank, then all ones.
  void visit_pages(cpu::StateVisitor& visitor);

 protected:
  // What a change is stamped with.
  Epoch epoch() const { return epoch_; }

 private:
  static constexpr std::uint64_t kHashesPerGroup = 512;

  // The pages stamped later than `mark`. Every change after this call must be stamped anew.
  virtual std::vector<std::uint64_t> close_epoch(Epoch mark) = 0;
  void load(cpu::StateVisitor& visitor, const std::vector<std::uint64_t>& used);

  Epoch epoch_ = 1;
  Epoch digested_ = 0;
  std::uint64_t sum_of_hashes_ = 0;
  std::unordered_map<std::uint64_t, std::array<std::uint64_t, kHashesPerGroup>> hashes_;
};

}  // namespace emulator
