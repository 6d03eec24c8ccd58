#include "emulator/state/paged_state.h"

#include <xxhash.h>

#include <algorithm>
#include <utility>

#include "emulator/input_error.h"

namespace emulator {
namespace {

constexpr std::uint64_t kEndOfPages = ~std::uint64_t{0};

}  // namespace

std::vector<std::uint64_t> PagedState::take_changes(Epoch& mark) {
  return close_epoch(std::exchange(mark, epoch_++));
}

std::uint64_t PagedState::digest() {
  for (const std::uint64_t number : take_changes(digested_)) {
    const ByteView contents = page(number);
    const std::uint64_t hash =
        contents.empty() ? 0 : XXH3_64bits_withSeed(contents.data(), contents.size(), number);
    sum_of_hashes_ +=
        hash - std::exchange(hashes_[number / kHashesPerGroup][number % kHashesPerGroup], hash);
  }
  return sum_of_hashes_;
}

void PagedState::visit_pages(cpu::StateVisitor& visitor) {
  Epoch beginning = 0;
  const std::vector<std::uint64_t> used = take_changes(beginning);
  if (visitor.loading()) {
    load(visitor, used);
    return;
  }
  for (std::uint64_t number : used) {
    if (const ByteView contents = page(number); !contents.empty()) {
      visitor.field("page", number);
      visitor.bytes("contents", {const_cast<std::byte*>(contents.data()), contents.size()});
    }
  }
  std::uint64_t end = kEndOfPages;
  visitor.field("page", end);
}

// A page that stays is never blanked on the way, or its decoded code would be lost.
void PagedState::load(cpu::StateVisitor& visitor, const std::vector<std::uint64_t>& used) {
  std::array<std::byte, cpu::kPageSize> contents;
  for (auto old = used.begin();;) {
    std::uint64_t number = 0;
    visitor.field("page", number);
    for (; old != used.end() && *old <= number; ++old) {
      if (*old != number) {
        set_page(*old, {});
      }
    }
    if (number == kEndOfPages) {
      return;
    }
    if (number >= page_count()) {
      throw InputError("the saved state holds a page that this machine does not have");
    }
    visitor.bytes("contents", contents);
    set_page(number, contents);
  }
}

}  // namespace emulator
