#include "monitors/files/digest_cache.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace monitors {
namespace {

// A hostile kernel could make up files without end.
constexpr std::size_t kMostFiles = 1U << 20;

}  // namespace

DigestCache::Recent& DigestCache::recent_for(sva::Virtual node) {
  return recent_.at((node.value() * 0x9e3779b97f4a7c15U >> 32) % recent_.size());
}

DigestCache::File* DigestCache::file_at(sva::Virtual node) {
  Recent& recent = recent_for(node);
  if (recent.file == nullptr || recent.node != node) {
    const auto found = files_.find(node.value());
    if (found == files_.end()) {
      return nullptr;
    }
    recent = {node, &found->second};
  }
  return recent.file;
}

DigestCache::File& DigestCache::ensure_file_at(sva::Virtual node) {
  if (File* file = file_at(node)) {
    return *file;
  }
  // What has been told is in no snapshot, so it must not decide when an entry goes.
  if (files_.size() - entry_count_ >= kMostFiles) {
    std::erase_if(files_, [](const auto& file) { return !file.second.entry; });
    recent_ = {};
  }
  return files_[node.value()];
}

DigestCache::Entry* DigestCache::find(const FileStamp& stamp) {
  File* file = file_at(stamp.node);
  return file != nullptr && file->entry && file->entry->stamp == stamp ? &*file->entry : nullptr;
}

void DigestCache::add(const Entry& entry) {
  if (entry_count_ >= kMostFiles) {
    clear();
  }
  on_change(entry.stamp.node);
  ensure_file_at(entry.stamp.node).entry = entry;
  ++entry_count_;
}

void DigestCache::on_change(sva::Virtual node) {
  if (File* file = file_at(node); file != nullptr && file->entry) {
    file->entry.reset();
    file->passing.reset();
    --entry_count_;
  }
}

void DigestCache::on_destruction(sva::Virtual node) {
  on_change(node);
  if (files_.erase(node.value()) != 0) {
    recent_for(node) = {};
  }
}

void DigestCache::clear() {
  files_.clear();
  entry_count_ = 0;
  recent_ = {};
}

bool DigestCache::is_news(sva::Virtual node, const Digest& digest) {
  return std::exchange(ensure_file_at(node).told, digest) != digest;
}

void DigestCache::let_pass(const FileStamp& stamp) {
  if (find(stamp) != nullptr) {
    file_at(stamp.node)->passing = stamp;
  }
}

bool DigestCache::lets_pass(const FileStamp& stamp) {
  const File* file = file_at(stamp.node);
  return file != nullptr && file->passing == stamp;
}

void DigestCache::let_none_pass() {
  for (auto& [node, file] : files_) {
    file.passing.reset();
  }
}

void DigestCache::visit(sva::StateVisitor& visitor) {
  std::vector<Entry> entries;
  for (const auto& [node, file] : files_) {
    if (file.entry) {
      entries.push_back(*file.entry);
    }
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
