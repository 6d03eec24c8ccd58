#include "tools/run/images.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <system_error>
#include <vector>

#include "emulator/disks/digest.h"
#include "emulator/input_error.h"

namespace tools {

namespace fs = std::filesystem;

std::string digest_of_file(const fs::path& file) {
  return emulator::digest_of(emulator::HostFile(file.string(), file, O_RDONLY));
}

std::string digest_of_disk(const fs::path& image, emulator::DiskOptions options) {
  // The machine holds the lock of such an image, which is a plain file.
  if (options.write_through && !options.replaced_blocks) return digest_of_file(image);
  return emulator::open_disk(image, options)->identity();
}

fs::path find_image(std::string_view role, const emulator::store::RecipeFile& wanted,
                    const Whereabouts& where,
                    const std::function<std::string(const fs::path&)>& digest) {
  const fs::path recorded = wanted.path;
  std::vector<fs::path> candidates(where.images.begin(), where.images.end());
  candidates.push_back(recorded);
  candidates.push_back(where.holder.parent_path() / recorded.filename());

  std::string trouble = "is missing";
  for (const fs::path& candidate : candidates) {
    if (std::error_code unreadable; !fs::exists(candidate, unreadable)) continue;
    try {
      if (digest(candidate) == wanted.digest) return candidate;
      if (candidate == recorded) trouble = "has changed";
    } catch (const emulator::InputError& error) {
      if (candidate == recorded) trouble = fmt::format("cannot be used ({})", error.what());
    }
  }
  throw emulator::InputError(fmt::format(
      "the {} {}, which {} needs, {}{}", role, recorded.string(), where.holder.string(), trouble,
      where.images.empty() ? "; name a file with its old contents with --image FILE"
                           : ", and no --image has its old contents"));
}

}  // namespace tools
