// A machine's state in a file, as docs/replay.md describes it. Every failure throws InputError,
// which names the file.
#pragma once

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>

#include "emulator/bytes.h"
#include "emulator/disks/host_file.h"
#include "emulator/state/sections.h"

namespace emulator {

// A moment in the life of a machine's pages. An empty one is the very beginning.
using PageMarks = std::map<std::string, PagedState::Epoch>;
PageMarks mark_pages(const Sections& sections);

// Fails unless a snapshot could be written there, and all that it would replace is a snapshot.
void require_place_for_snapshot(const std::filesystem::path& file);
// Holds the pages that changed after `since`, and all other state. `description` is the caller's,
// and says how to build the machine. The file gets its name only once it is whole.
void write_snapshot(const std::filesystem::path& file, ByteView description,
                    const Sections& sections, PageMarks since = {});

class SnapshotReader {
 public:
  explicit SnapshotReader(const std::filesystem::path& file);

  const Bytes& description() const { return description_; }

  // Call once, on a machine that has not run, after any snapshot that this one builds on. Gives the
  // rest of the state, for Sections::load without pages.
  Bytes load_pages(const Sections& sections);

 private:
  Bytes next_record();
  void take_pages(const Sections& sections);

  HostFile file_;
  std::uint64_t offset_ = 0;
  Bytes description_;
};

}  // namespace emulator
