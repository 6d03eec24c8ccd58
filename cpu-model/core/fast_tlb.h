// The fast-path TLB: a subset of the architectural one, in the form that loads and stores test
// with one comparison. It is no part of the machine's state, and any of it may go at any time.
//
// Rights are settled when an entry is made, so each combination of address space and access
// rights has a view of its own, and a system call or a context switch only swaps a pointer.
#pragma once

#include <array>
#include <bitset>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <vector>

#include "cpu-model/address.h"
#include "cpu-model/bus.h"
#include "cpu-model/core/tlb.h"

namespace cpu {

class FastView {
 public:
  // Looks up by the first byte and compares the last, so an access across pages misses.
  [[gnu::always_inline]] bool allows(Access access, Virtual address, unsigned size) const {
    return entry_of(access, address).page_number == (address + (size - 1)).page_number();
  }
  // For a read or write that the view allows.
  [[gnu::always_inline]] std::byte* host(Access access, Virtual address) const {
    // NOLINTNEXTLINE(performance-no-int-to-ptr): one addition instead of a mask and an addition
    return reinterpret_cast<std::byte*>(address.value() + entry_of(access, address).distance);
  }
  // For a fetch that the view allows.
  [[gnu::always_inline]] Physical code_at(Virtual address) const {
    return Physical(address.value() + entry_of(Access::kFetch, address).distance);
  }

  void allow(Access access, Virtual page, Physical frame, const std::byte* host);
  void drop(Virtual page);
  void revoke(Physical first, std::uint64_t size, bool writes_only);
  void clear();

  // For code that is not compiled from the above.
  static constexpr std::size_t kEntriesPerAccess = 4096;
  static constexpr std::size_t kEntrySize = 16;
  static constexpr std::size_t offset_of_entries(Access access) {
    static_assert(offsetof(FastView, entries_) == 0 && sizeof(Entry) == kEntrySize);
    return static_cast<unsigned>(access) * kEntriesPerAccess * kEntrySize;
  }

 private:
  static constexpr std::size_t kEntries = 3 * kEntriesPerAccess;
  static constexpr std::size_t kChains = 4096;
  static constexpr std::uint64_t kNoPage = ~std::uint64_t{0};

  // Small, because the table competes with the guest's data for the host's first-level cache.
  struct alignas(16) Entry {
    std::uint64_t page_number = kNoPage;
    std::uint64_t distance = 0;  // to the host's address, or for a fetch to the physical one
  };

  [[gnu::always_inline]] static std::size_t index_of(Access access, Virtual address) {
    return (static_cast<unsigned>(access) * kEntriesPerAccess) +
           (address.page_number() % kEntriesPerAccess);
  }
  [[gnu::always_inline]] const Entry& entry_of(Access access, Virtual address) const {
    return (&entries_[index_of(access, Virtual())])[address.page_number() % kEntriesPerAccess];
  }

  void link(std::size_t index);
  void unlink(std::size_t index);
  void revoke_entry(std::size_t index, Physical first, std::uint64_t size, bool writes_only);

  std::array<Entry, kEntries> entries_;
  std::array<Physical, kEntries> frames_;
  // All entries that may be in use, so that clearing is quick.
  std::vector<std::uint16_t> listed_;
  std::bitset<kEntries> is_listed_;
  // The same entries in chains by frame, so that revoking one frame is quick too. A link is an
  // entry's index plus one.
  struct Links {
    std::uint16_t previous = 0;
    std::uint16_t next = 0;
  };
  std::array<std::uint16_t, kChains> chains_ = {};
  std::array<Links, kEntries> links_ = {};
};

class FastTlb {
 public:
  static constexpr unsigned kViews = 32;

  struct Key {
    TlbContext context;
    std::uint32_t rights = 0;  // opaque: whatever else decides what is allowed
    bool operator==(const Key&) const = default;
  };

  // The index of the view for `key`, emptying the least recently selected one if there is none.
  unsigned select(Key key);
  FastView& view(unsigned index) { return *views_[index].view; }
  // Allows nothing, ever.
  static const FastView& blank();

  // `views` has a bit for each index.
  void drop(Virtual page, std::uint32_t views);
  void revoke(Physical first, std::uint64_t size, bool writes_only);
  // From the views whose key has all of these bits.
  void revoke_where(std::uint32_t rights, Physical first, std::uint64_t size);
  void clear_context(TlbContext context);
  void clear();

 private:
  struct Slot {
    Key key;
    std::uint64_t selected_at = 0;
    std::unique_ptr<FastView> view;
  };

  std::vector<Slot> views_;
  std::uint64_t selections_ = 0;
  std::array<std::uint8_t, 256> hints_ = {};
};

}  // namespace cpu
