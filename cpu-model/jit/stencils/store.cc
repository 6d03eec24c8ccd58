#include "cpu-model/jit/stencils/store.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <utility>

#include "cpu-model/jit/record.h"
#include "cpu-model/jit/stencils/maker.h"

namespace cpu {
namespace {

// Ten times what real guests need.
constexpr std::size_t kMostShapes = 30'000;
constexpr std::size_t kRecent = 4096;
constexpr std::size_t kConstantBytes = 4U << 20;

}  // namespace

std::size_t StencilStore::Hash::operator()(const Shape& shape) const {
  return XXH3_64bits(&shape, sizeof shape);
}

StencilStore::StencilStore(DiskCache& disk, Options options, EngineStatistics& statistics)
    : disk_(disk),
      options_(options),
      statistics_(statistics),
      recent_(kRecent),
      linker_(kConstantBytes) {}

StencilStore::Answer StencilStore::find(const Shape& shape, const MatchingProbes* probes) {
  Recent& recent = recent_[Hash()(shape) % kRecent];
  if (std::memcmp(&recent.shape, &shape, sizeof shape) == 0) return {recent.stencil};
  if (has_made_.load(std::memory_order_relaxed)) collect();
  const auto found = entries_.find(shape);
  if (found == entries_.end()) return obtain(shape, probes);
  Entry& entry = found->second;
  if (entry.is_coming) {
    ++entry.asked;
    return {.is_coming = true};
  }
  recent = {shape, entry.stencil ? &*entry.stencil : nullptr};
  return {recent.stencil};
}

StencilStore::Answer StencilStore::obtain(const Shape& shape, const MatchingProbes* probes) {
  if (entries_.size() >= kMostShapes) return {.is_coming = true};
  Entry& entry = entries_[shape];
  RecordWriter key;
  key.put(shape);
  key.put(options_.models_cache);
  if (probes != nullptr) key.put(bitcode_hash_);
  Order order = {shape, probes, key.take(), &entry.asked};
  if (const auto kept = disk_.find(order.key)) {
    ++statistics_.stencils_loaded;
    admit(entry, stencil_from(*kept));
  } else {
    entry.is_coming = true;
    if (!maker_.joinable()) maker_ = std::jthread([this](const auto& stop) { work(stop); });
    std::unique_lock lock(mutex_);
    orders_.push_back(std::move(order));
    changed_.notify_all();
    if (options_.waits) changed_.wait(lock, [this] { return !made_.empty(); });
  }
  return find(shape, probes);
}

void StencilStore::collect() {
  const std::scoped_lock lock(mutex_);
  for (Order& order : std::exchange(made_, {})) {
    ++statistics_.stencils_made;
    statistics_.stencil_seconds += order.seconds;
    admit(entries_.at(order.shape), std::move(order.stencil));
  }
  has_made_ = false;
}

void StencilStore::admit(Entry& entry, std::optional<Stencil> stencil) {
  entry.is_coming = false;
  if (stencil && linker_.resolve(*stencil)) entry.stencil = std::move(stencil);
}

bool StencilStore::is_full() const {
  return entries_.size() >= kMostShapes || linker_.is_full();
}

void StencilStore::clear() {
  const std::scoped_lock lock(mutex_);
  for (const Order& order : std::exchange(orders_, {})) entries_.erase(order.shape);
  std::erase_if(entries_, [](const auto& entry) { return !entry.second.is_coming; });
  std::ranges::fill(recent_, Recent());
  linker_.clear();
}

void StencilStore::add_probe_bitcode(std::span<const std::byte> bitcode) {
  bitcode_hash_ = XXH3_64bits_withSeed(bitcode.data(), bitcode.size(), bitcode_hash_);
  const std::scoped_lock lock(mutex_);
  probe_bitcode_.push_back(bitcode);
}

void StencilStore::work(const std::stop_token& stop) {
  std::optional<StencilMaker> maker;
  std::vector<std::span<const std::byte>> bitcode;
  std::unique_lock lock(mutex_);
  while (changed_.wait(lock, stop, [this] { return !orders_.empty(); }) && !stop.stop_requested()) {
    const auto first =
        std::ranges::max_element(orders_, {}, [](const Order& one) { return one.asked->load(); });
    Order order = std::move(*first);
    orders_.erase(first);
    if (bitcode.size() != probe_bitcode_.size()) maker.reset();
    bitcode = probe_bitcode_;
    lock.unlock();
    const auto start = std::chrono::steady_clock::now();
    if (!maker) maker.emplace(bitcode, options_.models_cache);
    order.stencil = maker->make(order.shape, order.probes);
    disk_.keep(order.key, to_bytes(order.stencil));
    order.seconds = std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    lock.lock();
    made_.push_back(std::move(order));
    has_made_ = true;
    changed_.notify_all();
  }
}

}  // namespace cpu
