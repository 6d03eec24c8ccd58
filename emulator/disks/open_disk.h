// Opens the disk image that a user named. Its format is told from its content, never its name.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string>

#include "emulator/disks/disk.h"

namespace emulator {

struct UnpackProgress {
  std::filesystem::path source;
  // From 0 to 100. Each value comes at most once, in order, and 100 only when all is done.
  int percent = 0;
};

using TakeBlocks = std::function<void(std::uint64_t offset, ByteView blocks)>;

struct DiskOptions {
  // Writes change the image itself, which must be a plain raw one. Otherwise they go to an overlay
  // that ends with the Disk.
  bool write_through = false;
  // The user's `--allow-outside-backing`: backing files may lie outside the image's own folder.
  bool allow_outside_backing = false;
  // Holds unpacked images. Empty means $XDG_CACHE_HOME/sva-emu.
  std::filesystem::path cache_folder = {};
  // Called while an xz, gzip or zstd file is unpacked, for a line on stderr. It may throw, to stop.
  std::function<void(const UnpackProgress&)> on_progress = {};
  // Called at most once, with a sentence like an InputError's, when a read, write or flush first
  // fails because of the image or the host.
  std::function<void(const std::string&)> on_failure = {};
  // With write-through: is given what an image held, before a block of it first changes.
  std::function<void(const std::filesystem::path& image, std::uint64_t offset, ByteView blocks)>
      before_replacing = {};
  // For replays: hands those blocks back, the latest first. If this is set no image is written,
  // but the guest cannot tell.
  std::function<void(const std::filesystem::path& image, const TakeBlocks&)> replaced_blocks = {};
};

// Throws InputError, which names the file and the cause.
std::unique_ptr<Disk> open_disk(const std::filesystem::path& path, const DiskOptions& options = {});

}  // namespace emulator
