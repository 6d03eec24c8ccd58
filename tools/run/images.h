// Disk images, snapshots and other files that are too large to keep. A recipe holds their digests,
// and they are found again by those. Every failure throws InputError.
#pragma once

#include <filesystem>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "emulator/disks/open_disk.h"
#include "emulator/store/records.h"

namespace tools {

struct Whereabouts {
  std::filesystem::path holder;                        // the log or snapshot that names them
  std::span<const std::filesystem::path> images = {};  // from --image
};

std::string digest_of_file(const std::filesystem::path& file);
// Of what the guest would see, with the backing files. Before the first write through to it.
std::string digest_of_disk(const std::filesystem::path& image, emulator::DiskOptions options);

// Looks among `where.images`, at the recorded path, and beside the holder.
std::filesystem::path find_image(
    std::string_view role, const emulator::store::RecipeFile& wanted, const Whereabouts& where,
    const std::function<std::string(const std::filesystem::path&)>& digest = digest_of_file);

}  // namespace tools
