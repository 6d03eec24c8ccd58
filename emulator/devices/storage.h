// The user's disk images, and the controllers that hold them. A machine without images has none.
#pragma once

#include <deque>
#include <filesystem>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "cpu-model/clock.h"
#include "emulator/devices/board.h"
#include "emulator/devices/ide/ide_controller.h"
#include "emulator/devices/virtio/block.h"
#include "emulator/disks/open_disk.h"
#include "emulator/disks/share.h"
#include "emulator/state/sections.h"

namespace emulator {

class Storage {
 public:
  // `boot_image`, unless empty, goes on IDE, and the others in a virtio card each. So does
  // `share`, unless null, after them. Throws InputError.
  Storage(Board& board, cpu::Clock& clock, const std::filesystem::path& boot_image,
          std::span<const std::filesystem::path> other_images, const DiskOptions& options,
          const ShareImage& share);

  unsigned card_count() const { return cards_.size(); }
  unsigned boot_channel() const { return boot_channel_; }
  // Equal for machines whose saved states fit each other.
  std::string identity() const;
  void add_sections(Sections& sections);

 private:
  std::vector<std::unique_ptr<Disk>> disks_;
  unsigned boot_channel_ = kDiskChannel;
  std::optional<IdeController> ide_;
  std::deque<VirtioBlock> cards_;
};

}  // namespace emulator
