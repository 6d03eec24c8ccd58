// Host files that stand in for those that a log or a snapshot keeps. They go when this object does.
#pragma once

#include <filesystem>
#include <map>
#include <optional>

#include "emulator/bytes.h"
#include "tools/files.h"

namespace tools {

class Copies {
 public:
  // The copy has the same file name as the original. A bare name stands for contents that no
  // lasting file has.
  std::filesystem::path add(const std::filesystem::path& original, emulator::ByteView contents);
  // Any other file is its own original. The result is absolute.
  std::filesystem::path original_of(const std::filesystem::path& file) const;

 private:
  std::optional<ScratchFolder> folder_;
  std::map<std::filesystem::path, std::filesystem::path> originals_;
};

}  // namespace tools
