// The digests of files that have not changed since they were read.
#pragma once

#include <array>
#include <cstdint>
#include <unordered_map>

#include "monitors/files/running_hash.h"

namespace monitors {

// One version of one file, as far as the kernel's own fields tell. They miss some writes, so the
// kernel must be watched as well; but they alone show what another machine did to a shared file.
struct FileStamp {
  sva::Virtual node;  // the kernel's structure for the file
  std::uint64_t number = 0;
  std::uint64_t size = 0;
  std::array<std::uint64_t, 2> modified = {};

  bool operator==(const FileStamp&) const = default;
};

class DigestCache {
 public:
  // What became of the hashes of the file's pages.
  enum class Pages : std::uint64_t { kNotTaken, kApproved, kRefused };

  struct Entry {
    FileStamp stamp;
    Digest digest;
    Pages pages = Pages::kNotTaken;
  };

  // Null if there is none.
  Entry* find(const FileStamp& stamp);
  void add(const Entry& entry);
  void on_change(sva::Virtual node) { entries_.erase(node.value()); }
  void on_destruction(sva::Virtual node);
  void clear();

  // True unless the last call for this file had the same digest. A snapshot does not keep this, so
  // that the log of each run has all the files that it used.
  bool is_news(sva::Virtual node, const Digest& digest);

  void visit(sva::StateVisitor& visitor);

 private:
  // Both by node. A process's start leaves little in the host's cache, so a tree would be slow.
  std::unordered_map<std::uint64_t, Entry> entries_;
  std::unordered_map<std::uint64_t, Digest> told_;
};

}  // namespace monitors
