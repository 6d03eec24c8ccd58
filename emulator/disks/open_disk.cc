#include "emulator/disks/open_disk.h"

#include <fcntl.h>
#include <fmt/core.h>

#include <utility>

#include "emulator/disks/format.h"
#include "emulator/disks/host_file.h"
#include "emulator/disks/image_chain.h"
#include "emulator/disks/overlay_disk.h"
#include "emulator/disks/undone_image.h"
#include "emulator/disks/volume.h"
#include "emulator/disks/write_through_disk.h"
#include "emulator/input_error.h"

namespace emulator {
namespace {

void check_size(const std::string& title, const Image& image) {
  if (image.size() == 0) {
    throw InputError(title + " is empty");
  }
  if (image.size() > Image::kMaxSize) {
    throw InputError(fmt::format("{} is larger than {} TiB", title, Image::kMaxSize >> 40));
  }
}

std::unique_ptr<Disk> open_write_through(RawImage image, const DiskOptions& options) {
  HostFile& file = image.file();
  const auto refuse = [&](std::string_view kind) {
    file.refuse(fmt::format("is {}, and --write-through needs a plain raw image", kind));
  };
  if (!file.try_lock(HostFile::Lock::kExclusive)) {
    file.refuse("is in use by another run, so it cannot be written through");
  }
  if (const ImageFormat format = detect_format(file, file.path()); format != ImageFormat::kRaw) {
    refuse(format == ImageFormat::kQcow2 ? "a qcow2 file" : "compressed");
  }
  if (holds_iso_volume(image)) {
    refuse("an ISO");
  }
  check_size(file.title(), image);
  check_raw_is_whole(file);
  if (file.size() % Disk::kSectorSize != 0) {
    file.refuse("is not a whole number of 512-byte sectors, as --write-through needs");
  }
  return std::make_unique<WriteThroughDisk>(std::move(image), options);
}

}  // namespace

std::unique_ptr<Disk> open_disk(const std::filesystem::path& path, const DiskOptions& options) {
  const std::string title = "the disk image " + path.string();
  if (options.replaced_blocks) {
    HostFile file(title, path, O_RDONLY);
    if (!file.try_lock(HostFile::Lock::kShared)) {
      file.refuse("is in use by a run that writes to it");
    }
    auto image = std::make_unique<UndoneImage>(std::move(file));
    options.replaced_blocks(path, [&](auto offset, auto old) { image->put_back(offset, old); });
    if (image->is_changed()) {
      return std::make_unique<OverlayDisk>(std::move(image), options);
    }
  } else if (options.write_through) {
    return open_write_through(RawImage(HostFile(title, path, O_RDWR)), options);
  }
  auto image = open_image_chain(HostFile(title, path, O_RDONLY), options);
  check_size(title, *image);
  return std::make_unique<OverlayDisk>(std::move(image), options);
}

}  // namespace emulator
