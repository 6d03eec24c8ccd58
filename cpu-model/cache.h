// A last-level cache that all CPUs share: physically indexed, set-associative, and replacing the
// least recently used line. It holds no data. All that it does is to count misses, by which the
// TSC runs ahead of virtual time.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "cpu-model/address.h"
#include "cpu-model/bus.h"
#include "cpu-model/cache_geometry.h"
#include "cpu-model/cache_trace.h"
#include "cpu-model/crossing_probe.h"
#include "cpu-model/state_visitor.h"

namespace cpu {

// Some of the ways of every set.
class CacheWays {
 public:
  using Line = std::uint32_t;  // its number in RAM

  CacheWays(std::uint64_t sets, std::uint64_t ways);

  // Says whether it missed.
  [[gnu::always_inline]] bool use(Line line) {
    return newest_[line & set_mask_] != line && bring_forward(line);
  }
  // For the host's sake. Any line will do.
  void prefetch(Line line) const {
    const Line* older = &older_[(line & set_mask_) * older_ways_];
    __builtin_prefetch(older);
    __builtin_prefetch(older + older_ways_ - 1);
  }
  void flush(Line line);
  void flush();
  void visit(StateVisitor& visitor);

 private:
  static constexpr Line kEmpty = ~Line{0};

  bool bring_forward(Line line);
  std::span<Line> older_than_newest(Line line);

  Line set_mask_;
  std::size_t older_ways_;
  // Apart from the rest, since nearly every look-up ends here.
  std::vector<Line> newest_;
  std::vector<Line> older_;  // by set, and then by age
};

class Cache final : public CacheTrace {
 public:
  static constexpr std::uint64_t kMissCycles = 200;

  // How many ways are set aside, none or at least two each. The rest are everyone else's.
  struct Partition {
    std::uint64_t owners_ways = 0;
    std::uint64_t trusted_ways = 0;
    bool operator==(const Partition&) const = default;
  };

  Cache(CacheGeometry geometry, Bus& bus);

  const CacheGeometry& geometry() const { return geometry_; }
  std::uint64_t misses();

  // Look-ups, fills and flushes then keep to the ways of whoever runs, so a line that two parties
  // read is cached twice. The owners' ways are emptied when another owner uses them. A change
  // empties the cache. It outlasts the loading of a state.
  void partition(Partition partition);
  // Whose accesses follow.
  void run_as(Owner owner);

  // Only RAM is cached. These bytes lie in one page.
  void use(Physical first, std::size_t size);
  void use_as_trusted(Physical first, std::size_t size) { use_in(kTrusted, first, size); }
  // For the delivery of an interrupt, whose tables and stack lie wherever the kernel likes.
  void use_as_kernel(Physical first, std::size_t size) { use_in(kEveryoneElse, first, size); }
  // As a string instruction would, element by element. A fill has no source.
  void use_string(const std::byte* source, const std::byte* target, std::uint64_t count,
                  unsigned element_size);
  void flush(Physical address);
  void flush();

  void catch_up() override;
  void visit(StateVisitor& visitor);

 private:
  enum Part : std::uint8_t { kEveryoneElse, kOwners, kTrusted };

  void use_in(Part part, Physical first, std::size_t size);
  void divide(Partition partition);
  CacheWays& ways_of(Part part);
  CacheWays& running_ways();
  CacheWays::Line line_of(const std::byte* host) const;

  CacheGeometry geometry_;
  Bus& bus_;
  std::span<const std::byte> ram_;
  std::vector<Entry> trace_;
  Owner running_ = Owner::kNobody;
  Partition wanted_;

  Partition partition_;
  std::vector<CacheWays> parts_;   // by Part, or just the first
  Owner tenant_ = Owner::kNobody;  // of the owners' ways
  std::uint64_t misses_ = 0;
};

}  // namespace cpu
