#include "tools/run/copies.h"

#include <string>

namespace tools {

namespace fs = std::filesystem;

fs::path Copies::add(const fs::path& original, emulator::ByteView contents) {
  if (!folder_) folder_.emplace();
  const fs::path place = *folder_ / std::to_string(originals_.size());
  fs::create_directory(place);
  fs::path copy = place / original.filename();
  write_file(copy, emulator::as_text(contents));
  originals_[copy] = original;
  return copy;
}

fs::path Copies::original_of(const fs::path& file) const {
  const auto found = originals_.find(file);
  return found != originals_.end() ? found->second : fs::weakly_canonical(fs::absolute(file));
}

}  // namespace tools
