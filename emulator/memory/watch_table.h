// Who watches each frame of RAM, and for what. Frames that are watched alike share one list, so a
// question costs one word of the host's cache however many frames are watched.
#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <span>
#include <utility>
#include <vector>

#include "cpu-model/bus.h"

namespace emulator {

enum class WatcherId : std::uint32_t {};
enum class Watch : std::uint8_t { kNothing = 0, kReads = 1, kWrites = 2, kReadsAndWrites = 3 };

constexpr bool covers(Watch watch, cpu::Access access) {
  const Watch wanted = access == cpu::Access::kRead    ? Watch::kReads
                       : access == cpu::Access::kWrite ? Watch::kWrites
                                                       : Watch::kNothing;
  return (static_cast<unsigned>(watch) & static_cast<unsigned>(wanted)) != 0;
}

// Frames go by Ram::frame_index.
class WatchTable {
 public:
  struct Entry {
    WatcherId watcher;
    Watch what;

    auto operator<=>(const Entry&) const = default;
  };

  explicit WatchTable(std::size_t frames);

  // Over all watchers.
  Watch merged(std::size_t frame) const { return lists_[list_of_[frame]].merged; }
  // In order of watcher. It stays valid, but does not follow later changes.
  std::span<const Entry> watchers_of(std::size_t frame) const {
    return lists_[list_of_[frame]].entries;
  }

  // True if the frame is now watched for something that it was not before.
  bool set(std::size_t frame, Entry entry);
  void clear(WatcherId watcher);

 private:
  using ListId = std::uint32_t;
  struct List {
    std::span<const Entry> entries;
    Watch merged = Watch::kNothing;
  };
  struct Extent {
    std::size_t first = SIZE_MAX;
    std::size_t end = 0;
  };

  ListId changed(ListId list, Entry entry);
  ListId intern(std::vector<Entry> entries);

  std::vector<ListId> list_of_;
  std::vector<List> lists_;
  std::map<std::vector<Entry>, ListId> ids_;
  std::map<std::pair<ListId, Entry>, ListId> changes_;
  std::vector<Extent> extents_;  // by watcher, of all that it has watched
};

}  // namespace emulator
