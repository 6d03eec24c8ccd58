#include "monitors/files/digest_cache.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace monitors {
namespace {

// A hostile kernel could make up files without end.
constexpr std::size_t kMostFiles = 1U << 20;

}  // namespace

DigestCache::Entry* DigestCache::find(const FileStamp& stamp) {
  const auto found = entries_.find(stamp.node.value());
  return found != entries_.end() && found->second.stamp == stamp ? &found->second : nullptr;
}

void DigestCache::add(const Entry& entry) {
  if (entries_.size() >= kMostFiles) {
    entries_.clear();
  }
  entries_[entry.stamp.node.value()] = entry;
}

void DigestCache::on_destruction(sva::Virtual node) {
  entries_.erase(node.value());
  told_.erase(node.value());
}

void DigestCache::clear() {
  entries_.clear();
  told_.clear();
}

bool DigestCache::is_news(sva::Virtual node, const Digest& digest) {
  if (told_.size() >= kMostFiles) {
    told_.clear();
  }
  return std::exchange(told_[node.value()], digest) != digest;
}

void DigestCache::visit(sva::StateVisitor& visitor) {
  std::vector<Entry> entries;
  entries.reserve(entries_.size());
  for (const auto& [node, entry] : entries_) {
    entries.push_back(entry);
  }
  std::ranges::sort(entries, {}, [](const Entry& entry) { return entry.stamp.node; });
  visitor.field("digests", entries);
  if (visitor.loading()) {
    clear();
    for (const Entry& entry : entries) {
      add(entry);
    }
  }
}

}  // namespace monitors
