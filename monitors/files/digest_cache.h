// The digests of files that have not changed since they were read.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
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

  DigestCache() = default;
  DigestCache(const DigestCache&) = delete;
  DigestCache& operator=(const DigestCache&) = delete;

  // Null if there is none.
  Entry* find(const FileStamp& stamp);
  void add(const Entry& entry);
  void on_change(sva::Virtual node);
  void on_destruction(sva::Virtual node);
  void clear();

  // True unless the last call for this file had the same digest. A snapshot does not keep this, so
  // that the log of each run has all the files that it used.
  bool is_news(sva::Virtual node, const Digest& digest);

  // A mark on an entry, which goes with it. A snapshot does not keep it either.
  void let_pass(const FileStamp& stamp);
  bool lets_pass(const FileStamp& stamp);
  void let_none_pass();

  void visit(sva::StateVisitor& visitor);

 private:
  struct File {
    std::optional<FileStamp> passing;  // first, as a repeated use reads nothing else
    std::optional<Entry> entry;
    Digest told;
  };
  struct Recent {
    sva::Virtual node;
    File* file = nullptr;
  };

  Recent& recent_for(sva::Virtual node);
  File* file_at(sva::Virtual node);
  File& ensure_file_at(sva::Virtual node);

  std::unordered_map<std::uint64_t, File> files_;  // by node
  std::size_t entry_count_ = 0;
  // A program's start leaves little in the host's cache, where a search of the map is then slow.
  std::array<Recent, 64> recent_ = {};
};

}  // namespace monitors
