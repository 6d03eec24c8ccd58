#include "cpu-model/cache.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "cpu-model/check.h"

namespace cpu {
namespace {

constexpr unsigned kLineSize = CacheGeometry::kLineSize;
constexpr std::size_t kBatch = 1 << 14;
constexpr std::size_t kLookAhead = 16;
// With fewer, the two operands of a string instruction could evict each other at every element.
constexpr std::uint64_t kFewestWaysInPart = 2;

bool fits(Cache::Partition partition, CacheGeometry geometry) {
  const auto is_part = [&](std::uint64_t ways) {
    return ways >= kFewestWaysInPart && ways < geometry.ways;
  };
  return partition == Cache::Partition() ||
         (is_part(partition.owners_ways) && is_part(partition.trusted_ways) &&
          is_part(geometry.ways - partition.owners_ways - partition.trusted_ways));
}

std::uint64_t left_in_line(const std::byte* host) {
  return kLineSize - (reinterpret_cast<std::uintptr_t>(host) % kLineSize);
}

}  // namespace

CacheWays::CacheWays(std::uint64_t sets, std::uint64_t ways)
    : set_mask_(sets - 1),
      older_ways_(ways - 1),
      newest_(sets, kEmpty),
      older_(sets * older_ways_, kEmpty) {}

std::span<CacheWays::Line> CacheWays::older_than_newest(Line line) {
  return std::span(older_).subspan((line & set_mask_) * older_ways_, older_ways_);
}

bool CacheWays::bring_forward(Line line) {
  const std::span<Line> older = older_than_newest(line);
  std::size_t found = older.size();
  for (std::size_t way = 0; way < older.size(); ++way) found = older[way] == line ? way : found;
  const bool missed = found == older.size();
  std::memmove(older.data() + 1, older.data(), (missed ? found - 1 : found) * sizeof(Line));
  older.front() = std::exchange(newest_[line & set_mask_], line);
  return missed;
}

void CacheWays::flush(Line line) {
  const std::span<Line> older = older_than_newest(line);
  auto gap = std::ranges::find(older, line);
  if (Line& newest = newest_[line & set_mask_]; newest == line) {
    gap = older.begin();
    newest = *gap;
  }
  if (gap != older.end()) *std::shift_left(gap, older.end(), 1) = kEmpty;
}

void CacheWays::flush() {
  std::ranges::fill(newest_, kEmpty);
  std::ranges::fill(older_, kEmpty);
}

void CacheWays::visit(StateVisitor& visitor) {
  visitor.bytes("newest-lines", std::as_writable_bytes(std::span(newest_)));
  visitor.bytes("older-lines", std::as_writable_bytes(std::span(older_)));
}

Cache::Cache(CacheGeometry geometry, Bus& bus)
    : geometry_(geometry),
      bus_(bus),
      ram_(bus.ram_from(Physical())),
      trace_(kBatch + (kMostInStep * (kLongestDispatch + 1)) + kLookAhead) {
  check(geometry.is_possible(), "the cache has a possible shape");
  check(left_in_line(ram_.data()) == kLineSize, "RAM begins with a whole line");
  next = trace_.data();
  full = next + kBatch;
  divide({});
}

void Cache::divide(Partition partition) {
  check(fits(partition, geometry_), "each part of the cache has at least two ways");
  partition_ = partition;
  tenant_ = Owner::kNobody;
  parts_.clear();
  for (const std::uint64_t ways : {geometry_.ways - partition.owners_ways - partition.trusted_ways,
                                   partition.owners_ways, partition.trusted_ways}) {
    if (ways != 0) parts_.emplace_back(geometry_.sets(), ways);
  }
}

CacheWays& Cache::ways_of(Part part) {
  if (partition_ != wanted_) divide(wanted_);
  return parts_.size() == 1 ? parts_.front() : parts_[part];
}

CacheWays& Cache::running_ways() {
  if (running_ == Owner::kNobody || wanted_ == Partition()) return ways_of(kEveryoneElse);
  CacheWays& ways = ways_of(kOwners);
  if (std::exchange(tenant_, running_) != running_) ways.flush();
  return ways;
}

// The hole below 4 GiB is a multiple of every way's size, so this falls in the physical line's set.
CacheWays::Line Cache::line_of(const std::byte* host) const {
  return (host - ram_.data()) / kLineSize;
}

void Cache::catch_up() {
  constexpr Entry kAddressMask = (Entry{1} << kSizeShift) - 1;
  const auto base = reinterpret_cast<std::uintptr_t>(ram_.data());
  const std::uint64_t size = ram_.size();
  const auto is_in_ram = [&](Entry entry) { return (entry & kAddressMask) - base < size; };
  const std::span<const Entry> entries(trace_.data(), std::exchange(next, trace_.data()));
  // Only the fast path traces ROM, so that alone must change nothing.
  if (std::ranges::none_of(entries, is_in_ram)) return;
  CacheWays& ways = running_ways();
  std::uint64_t misses = 0;
  for (const Entry& entry : entries) {
    const std::uint64_t first = (entry & kAddressMask) - base;
    if (first >= size) continue;
    const std::uint64_t last = (first + (entry >> kSizeShift)) / kLineSize;
    std::uint64_t line = first / kLineSize;
    do {
      if (!ways.use(line)) continue;
      ++misses;
      // Misses come in runs, and each would wait for the host's memory.
      for (const Entry later : std::span(&entry + kLookAhead, kMostInStep)) {
        ways.prefetch((later - base) / kLineSize);
      }
    } while (line++ != last);
  }
  misses_ += misses;
}

std::uint64_t Cache::misses() {
  catch_up();
  return misses_;
}

void Cache::partition(Partition partition) {
  catch_up();
  wanted_ = partition;
}

void Cache::run_as(Owner owner) {
  if (owner == running_) return;
  catch_up();
  running_ = owner;
}

void Cache::use(Physical first, std::size_t size) {
  const std::span<const std::byte> host = bus_.ram_from(first);
  for (std::size_t done = 0; done < size && !host.empty(); done += kLongestAccess) {
    append(entry(&host[done], std::min<std::size_t>(size - done, kLongestAccess)));
  }
}

void Cache::use_in(Part part, Physical first, std::size_t size) {
  const std::span<const std::byte> host = bus_.ram_from(first);
  if (host.size() < size || size == 0) return;
  catch_up();
  CacheWays& ways = ways_of(part);
  for (CacheWays::Line line = line_of(host.data()); line <= line_of(&host[size - 1]); ++line) {
    if (ways.use(line)) ++misses_;
  }
}

// An element in the same lines as the one before it would only hit, and change no order.
void Cache::use_string(const std::byte* source, const std::byte* target, std::uint64_t count,
                       unsigned element_size) {
  for (std::uint64_t offset = 0; offset < count * element_size;) {
    std::uint64_t alike = left_in_line(target + offset);
    if (source != nullptr) {
      append(entry(source + offset, element_size));
      alike = std::min(alike, left_in_line(source + offset));
    }
    append(entry(target + offset, element_size));
    offset += std::max<std::uint64_t>(alike - (alike % element_size), element_size);
  }
}

void Cache::flush(Physical address) {
  catch_up();
  if (const std::span<const std::byte> host = bus_.ram_from(address); !host.empty()) {
    running_ways().flush(line_of(host.data()));
  }
}

void Cache::flush() {
  catch_up();
  running_ways().flush();
}

void Cache::visit(StateVisitor& visitor) {
  catch_up();
  Partition partition = partition_;
  visitor.field("cache-partition", partition);
  if (partition != partition_) divide(partition);
  visitor.field("cache-tenant", tenant_);
  visitor.field("cache-misses", misses_);
  for (CacheWays& part : parts_) part.visit(visitor);
}

}  // namespace cpu
