#include "emulator/devices/storage.h"

#include <fmt/core.h>

#include <cstddef>

#include "emulator/disks/share_disk.h"

namespace emulator {

Storage::Storage(Board& board, cpu::Clock& clock, const std::filesystem::path& boot_image,
                 std::span<const std::filesystem::path> other_images, const DiskOptions& options,
                 const ShareImage& share) {
  if (!boot_image.empty()) {
    Disk& disk = *disks_.emplace_back(open_disk(boot_image, options));
    boot_channel_ = disk.is_iso() ? kCdChannel : kDiskChannel;
    IdeController::Disks drives = {};
    drives.at(std::size_t{2} * boot_channel_) = &disk;
    ide_.emplace(board.ports(), board.pci(), clock, board.isa_line(IdeController::kPrimaryIrq),
                 board.isa_line(IdeController::kSecondaryIrq), drives);
  }
  for (const std::filesystem::path& image : other_images) {
    Disk& disk = *disks_.emplace_back(open_disk(image, options));
    cards_.emplace_back(board.pci(), kFirstCardSlot + cards_.size(), clock, disk);
  }
  if (share) {
    Disk& disk = *disks_.emplace_back(std::make_unique<ShareDisk>(share));
    cards_.emplace_back(board.pci(), kFirstCardSlot + cards_.size(), clock, disk);
  }
}

std::string Storage::identity() const {
  std::string text = fmt::format("{} {}", boot_channel_, cards_.size());
  for (const auto& disk : disks_) {
    text += fmt::format(" {}", disk->identity());
  }
  return text;
}

void Storage::add_sections(Sections& sections) {
  // Asked for only when it is needed, because it may read whole images.
  sections.add("set of disks", Sections::Role::kIdentity, [this](cpu::StateVisitor& visitor) {
    std::string text = identity();
    visitor.bytes("value", std::as_writable_bytes(std::span(text)));
  });
  for (std::size_t i = 0; i < disks_.size(); ++i) {
    if (PagedState* pages = disks_[i]->pages()) {
      sections.add_pages(fmt::format("disk-{}", i), *pages);
    } else {
      sections.add_component(fmt::format("disk-{}", i), *disks_[i]);
    }
  }
  if (ide_) {
    sections.add_component("ide", *ide_);
  }
  for (std::size_t i = 0; i < cards_.size(); ++i) {
    sections.add_component(fmt::format("virtio-blk-{}", i), cards_[i]);
  }
}

}  // namespace emulator
