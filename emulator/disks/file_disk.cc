#include "emulator/disks/file_disk.h"

#include <algorithm>
#include <utility>

#include "emulator/disks/format.h"
#include "emulator/disks/volume.h"
#include "emulator/input_error.h"

namespace emulator {

FileDisk::FileDisk(Image& image, const DiskOptions& options)
    : is_iso_(holds_iso_volume(image)),
      size_(round_up(image.size(), is_iso_ ? kIsoSectorSize : kSectorSize)),
      on_failure_(options.on_failure),
      keeps_format_(options.write_through) {}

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
  return contains(offset, data.size()) && attempt([&] {
           keep_format(offset, data);
           write_or_throw(offset, data);
         });
}

bool FileDisk::flush() {
  return attempt([&] { flush_or_throw(); });
}

// A guest that wrote a qcow2 header could name a host file, and read it in the next run.
void FileDisk::keep_format(std::uint64_t offset, ByteView data) {
  if (!keeps_format_ || offset >= kSectorSize) {
    return;
  }
  std::array<std::byte, kSectorSize> sector;
  read_or_throw(0, sector);
  std::copy_n(data.begin(), std::min(data.size(), kSectorSize - offset), sector.begin() + offset);
  if (has_format_signature(sector)) {
    throw InputError(
        "a disk image was kept from a write that would make it pass for another format");
  }
}

void FileDisk::visit(cpu::StateVisitor& visitor) {
  std::uint64_t listed_size = size_;
  visitor.field("size", listed_size);
  if (listed_size != size_) {
    throw InputError("the saved state is from a disk of another size");
  }
  visit_pages(visitor);
}

std::string FileDisk::identity() {
  if (identity_.empty()) {
    identity_ = image().digest();
  }
  return identity_;
}

ByteView FileDisk::page(std::uint64_t number) {
  if (!is_written(number)) {
    return {};
  }
  read_or_throw(number * kBlockSize, page_);
  return page_;
}

bool FileDisk::is_written(std::uint64_t block) const {
  const auto group = blocks_.find(block / kBlocksPerGroup);
  return group != blocks_.end() && group->second[block % kBlocksPerGroup].written != 0;
}

void FileDisk::note_change(std::uint64_t offset, std::uint64_t length, bool written) {
  for (std::uint64_t block = offset / kBlockSize; block * kBlockSize < offset + length; ++block) {
    blocks_[block / kBlocksPerGroup][block % kBlocksPerGroup] = {epoch(), written};
  }
}

std::vector<std::uint64_t> FileDisk::close_epoch(Epoch mark) {
  std::vector<std::uint64_t> changed;
  for (const auto& [index, group] : blocks_) {
    for (std::uint64_t i = 0; i < kBlocksPerGroup; ++i) {
      if (group[i].changed_in > mark) {
        changed.push_back(index * kBlocksPerGroup + i);
      }
    }
  }
  return changed;
}

}  // namespace emulator
