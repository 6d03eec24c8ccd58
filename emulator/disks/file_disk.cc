#include "emulator/disks/file_disk.h"

#include <utility>

#include "emulator/disks/volume.h"
#include "emulator/input_error.h"

namespace emulator {

FileDisk::FileDisk(Image& image, const DiskOptions& options)
    : is_iso_(holds_iso_volume(image)),
      size_(round_up(image.size(), is_iso_ ? kIsoSectorSize : kSectorSize)),
      on_failure_(options.on_failure) {}

template <typename Action>
bool FileDisk::attempt(Action action) {
  try {
    action();
    return true;
  } catch (const InputError& error) {
    if (const auto report = std::exchange(on_failure_, nullptr)) {
      report(error.what());
    }
    return false;
  }
}

bool FileDisk::read(std::uint64_t offset, std::span<std::byte> into) {
  return contains(offset, into.size()) && attempt([&] { read_or_throw(offset, into); });
}

bool FileDisk::write(std::uint64_t offset, ByteView data) {
  return contains(offset, data.size()) && attempt([&] { write_or_throw(offset, data); });
}

bool FileDisk::flush() {
  return attempt([&] { flush_or_throw(); });
}

}  // namespace emulator
