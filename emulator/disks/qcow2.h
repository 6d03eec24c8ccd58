// Reads the current contents of a qcow2 file. Snapshots and reference counts are never looked at.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "emulator/bytes.h"
#include "emulator/disks/host_file.h"
#include "emulator/disks/image.h"
#include "emulator/disks/qcow2_header.h"

namespace emulator {

class Qcow2Image final : public Image {
 public:
  // `backing` may be null. Throws InputError if a table is damaged or points beyond the file.
  Qcow2Image(HostFile file, Qcow2Header header, std::unique_ptr<Image> backing);

  std::uint64_t size() const override { return header_.disk_size; }
  std::string digest() override { return digest_of(file_) + (backing_ ? backing_->digest() : ""); }

 private:
  struct Cluster {
    enum class Kind : unsigned char { kAbsent, kZeros, kPlain, kCompressed };

    Kind kind = Kind::kAbsent;
    std::uint64_t index = 0;
    // In the file. A compressed cluster's size is rounded up, to the end of a sector.
    std::uint64_t offset = 0;
    std::uint64_t size = 0;
  };

  void read_within(std::uint64_t offset, std::span<std::byte> into) override;
  void read_l1_table();
  void check_l2_tables();
  Cluster find(std::uint64_t index) const;
  Cluster parse(std::uint64_t index, std::uint64_t l2_entry) const;
  ByteView decompress(const Cluster& cluster);

  HostFile file_;
  Qcow2Header header_;
  std::unique_ptr<Image> backing_;
  std::vector<std::uint64_t> l2_offsets_;  // 0 where there is no table
  // A guest reads a cluster in many small pieces.
  std::optional<std::uint64_t> decompressed_index_;
  Bytes decompressed_;
};

}  // namespace emulator
