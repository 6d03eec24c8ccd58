// What the disks on host files share: they check each request's range, turn the InputError of a
// damaged image or a failing host into a value, and know which blocks the guest has written.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string>

#include "emulator/bytes.h"
#include "emulator/disks/disk.h"
#include "emulator/disks/image.h"
#include "emulator/disks/open_disk.h"
#include "emulator/state/paged_state.h"

namespace emulator {

// Its pages are the blocks. One that was never written is blank.
class FileDisk : public Disk, public PagedState {
 public:
  static constexpr std::uint64_t kBlockSize = cpu::kPageSize;

  std::uint64_t size() const final { return size_; }
  bool is_iso() const final { return is_iso_; }
  bool read(std::uint64_t offset, std::span<std::byte> into) final;
  bool write(std::uint64_t offset, ByteView data) final;
  bool flush() final;

  // The disk's size, then its pages.
  void visit(cpu::StateVisitor& visitor) final;
  PagedState* pages() final { return this; }
  std::string identity() final;
  std::uint64_t page_count() const final { return round_up(size_, kBlockSize) / kBlockSize; }
  ByteView page(std::uint64_t number) final;

 protected:
  // Takes its size from `image`, padded to a whole sector.
  FileDisk(Image& image, const DiskOptions& options);

  bool is_written(std::uint64_t block) const;
  // For each block that the range touches.
  void note_change(std::uint64_t offset, std::uint64_t length, bool written = true);

 private:
  static constexpr std::uint64_t kBlocksPerGroup = 512;

  struct Block {
    Epoch changed_in : 31;
    Epoch written : 1;
  };

  virtual Image& image() = 0;
  // These get only ranges within the disk's blocks, and throw InputError.
  virtual void read_or_throw(std::uint64_t offset, std::span<std::byte> into) = 0;
  virtual void write_or_throw(std::uint64_t offset, ByteView data) = 0;
  virtual void flush_or_throw() = 0;

  template <typename Action>
  bool attempt(Action action);
  void keep_format(std::uint64_t offset, ByteView data);
  std::vector<std::uint64_t> close_epoch(Epoch mark) final;

  bool is_iso_;
  std::uint64_t size_;
  std::function<void(const std::string&)> on_failure_;
  bool keeps_format_;
  std::string identity_;
  std::map<std::uint64_t, std::array<Block, kBlocksPerGroup>> blocks_;
  std::array<std::byte, kBlockSize> page_ = {};
};

}  // namespace emulator
