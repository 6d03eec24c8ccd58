// The architectural TLB: the translations that a guest can tell are cached, because they go stale
// and because walks set accessed and dirty bits. It is machine state, the same under both engines.
// Replacement is by order of filling, so hits that the fast path hides from it make no difference.
#pragma once

#include <array>
#include <bitset>
#include <cstdint>
#include <functional>
#include <span>
#include <string_view>
#include <vector>

#include "cpu-model/address.h"
#include "cpu-model/state_visitor.h"

namespace cpu {

// VPID 0, or all the others.
enum class Side : std::uint8_t { kHost, kGuests };

struct TlbContext {
  std::uint16_t vpid = 0;
  std::uint16_t pcid = 0;

  Side side() const { return vpid == 0 ? Side::kHost : Side::kGuests; }
  bool operator==(const TlbContext&) const = default;
};

// One 4 KiB piece of a mapping.
struct Translation {
  Virtual page;
  Physical frame;
  TlbContext context;
  std::uint8_t size_shift = kPageShift;  // of the whole mapping
  bool user = false;
  bool global = false;
  enum class Writes : std::uint8_t {
    kNeedWalk,        // the walk was for a read, so the dirty bit may be clear
    kIgnoringRights,  // a read-only page, written with CR0.WP clear
    kAllowed,
  } writes = Writes::kNeedWalk;
};

enum class Globals : std::uint8_t { kKeep, kFlush };

class Tlb {
 public:
  struct Entry {
    Translation translation;
    std::uint64_t filled_at = 0;  // 0 when empty
    // Which fast-path views may hold a copy. Not machine state.
    std::uint32_t copies = 0;
  };
  // Told of each entry that goes, except in `flush` and `flush_context`.
  using Dropped = std::function<void(const Entry&)>;

  static constexpr unsigned kWays = 4;

  // `sets` is a power of two.
  Tlb(unsigned sets, Dropped dropped);

  Entry* find(TlbContext context, Virtual page);
  // There must be no entry that `find` would give for it.
  Entry& fill(const Translation& translation);
  void drop(Entry& entry);

  // These two take constant time. The second keeps global entries. For a guest it takes the same
  // PCID of other guests along, as the architecture allows.
  void flush(Side side, Globals globals);
  void flush_context(TlbContext context);
  void flush_vpid(std::uint16_t vpid, Globals globals);
  // Drops every piece of the mapping that holds `address`.
  void flush_page(TlbContext context, Virtual address, Globals globals);

  void visit(StateVisitor& visitor, std::string_view name);

 private:
  static constexpr unsigned kPcids = 4096;

  std::span<Entry, kWays> set_of(Virtual page);
  bool valid(const Entry& entry) const;
  bool may_have_large_mapping(Virtual address) const;

  std::vector<Entry> entries_;
  Dropped dropped_;
  std::uint64_t fills_ = 0;
  // An entry is valid if it was filled after each flush that covers it.
  struct Flushes {
    std::uint64_t all = 0;
    std::uint64_t all_but_globals = 0;
    std::array<std::uint64_t, kPcids> pcids = {};
  };
  std::array<Flushes, 2> flushed_at_;  // by Side
  std::array<std::uint64_t, 2> last_filled_at_ = {};
  // Hashes of large mappings that may be held; most INVLPGs then need no scan.
  std::bitset<1U << 16> large_mappings_;
};

}  // namespace cpu
