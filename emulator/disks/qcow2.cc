#include "emulator/disks/qcow2.h"

#include <endian.h>
#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "emulator/disks/decoder.h"
#include "emulator/disks/disk.h"

namespace emulator {
namespace {

// The bits of a table's entry.
constexpr std::uint64_t kUnshared = std::uint64_t{1} << 63;
constexpr int kCompressedBit = 62;
constexpr std::uint64_t kCompressed = std::uint64_t{1} << kCompressedBit;
constexpr std::uint64_t kOffsetMask = 0x00ff'ffff'ffff'fe00;
constexpr std::uint64_t kReadsAsZeros = 1;

// This keeps opening quick, and covers 512 GiB of data in clusters of the usual size. Entries
// beyond it are checked only when they are used.
constexpr std::uint64_t kTableBytesCheckedAtOpen = std::uint64_t{64} << 20;

}  // namespace

Qcow2Image::Qcow2Image(HostFile file, Qcow2Header header, std::unique_ptr<Image> backing)
    : file_(std::move(file)), header_(std::move(header)), backing_(std::move(backing)) {
  read_l1_table();
  check_l2_tables();
}

void Qcow2Image::read_l1_table() {
  l2_offsets_.resize(header_.l1_entries);
  file_.read(header_.l1_offset, std::as_writable_bytes(std::span(l2_offsets_)));
  for (std::uint64_t& offset : l2_offsets_) {
    offset = be64toh(offset) & ~kUnshared;
    if ((offset & ~kOffsetMask) != 0 || offset % header_.cluster_size() != 0) {
      file_.refuse("is damaged: its L1 table has a malformed entry");
    }
    if (offset != 0 && !file_.contains(offset, header_.cluster_size())) {
      file_.refuse("is truncated or damaged: an L2 table lies beyond the end of the file");
    }
  }
}

void Qcow2Image::check_l2_tables() {
  const std::uint64_t cluster_count =
      round_up(size(), header_.cluster_size()) >> header_.cluster_bits;
  std::uint64_t tables_left = kTableBytesCheckedAtOpen >> header_.cluster_bits;
  std::vector<std::uint64_t> table(header_.l2_entries());
  std::optional<Cluster> perhaps_cut;
  for (std::uint64_t number = 0; number < l2_offsets_.size() && tables_left > 0; ++number) {
    if (l2_offsets_[number] == 0) {
      continue;
    }
    --tables_left;
    file_.read(l2_offsets_[number], std::as_writable_bytes(std::span(table)));
    const std::uint64_t first = number * table.size();
    for (std::uint64_t row = 0; row < std::min(table.size(), cluster_count - first); ++row) {
      const Cluster cluster = parse(first + row, be64toh(table[row]));
      if (!file_.contains(cluster.offset, cluster.size)) {
        perhaps_cut = cluster;
      }
    }
  }
  // A sound file may end within its last compressed sector, so only unpacking that can tell.
  if (perhaps_cut) {
    decompress(*perhaps_cut);
  }
}

Qcow2Image::Cluster Qcow2Image::find(std::uint64_t index) const {
  std::uint64_t entry = 0;
  if (const std::uint64_t table = l2_offsets_[index / header_.l2_entries()]; table != 0) {
    file_.read(table + index % header_.l2_entries() * sizeof entry,
               std::as_writable_bytes(std::span(&entry, 1)));
  }
  return parse(index, be64toh(entry));
}

Qcow2Image::Cluster Qcow2Image::parse(std::uint64_t index, std::uint64_t l2_entry) const {
  const std::uint64_t disk_offset = index << header_.cluster_bits;
  const auto need = [&](std::uint64_t offset, std::uint64_t length) {
    if (!file_.contains(offset, length)) {
      file_.refuse(fmt::format(
          "is truncated or damaged: byte {} of the disk lies beyond the end of the file",
          disk_offset));
    }
  };

  if ((l2_entry & kCompressed) != 0) {
    const std::uint64_t descriptor = l2_entry & (kCompressed - 1);
    const unsigned offset_bits = kCompressedBit - (header_.cluster_bits - 8);
    const std::uint64_t offset = descriptor & ((std::uint64_t{1} << offset_bits) - 1);
    const std::uint64_t last_sector = offset / Disk::kSectorSize + (descriptor >> offset_bits);
    need(std::max(offset, last_sector * Disk::kSectorSize), 1);
    return {Cluster::Kind::kCompressed, index, offset,
            (last_sector + 1) * Disk::kSectorSize - offset};
  }

  const std::uint64_t offset = l2_entry & kOffsetMask;
  const std::uint64_t known = kUnshared | kOffsetMask | (header_.version == 3 ? kReadsAsZeros : 0);
  if ((l2_entry & ~known) != 0 || offset % header_.cluster_size() != 0) {
    file_.refuse(
        fmt::format("is damaged: the L2 entry for byte {} of the disk is malformed", disk_offset));
  }
  if ((l2_entry & kReadsAsZeros) != 0) {
    return {Cluster::Kind::kZeros, index};
  }
  if (offset == 0) {
    return {Cluster::Kind::kAbsent, index};
  }
  const std::uint64_t length = std::min(header_.cluster_size(), size() - disk_offset);
  need(offset, length);
  return {Cluster::Kind::kPlain, index, offset, length};
}

ByteView Qcow2Image::decompress(const Cluster& cluster) {
  if (decompressed_index_ == cluster.index) {
    return decompressed_;
  }
  decompressed_index_.reset();
  decompressed_.resize(header_.cluster_size());
  const Bytes stored = file_.read_up_to(cluster.offset, cluster.size);
  const auto decoder = Decoder::make(header_.codec);
  ByteView input = stored;
  std::span<std::byte> room = decompressed_;
  auto status = decoder->decode(input, room);
  // A cluster may be several zstd frames.
  while (status == Decoder::Status::kStreamEnded && header_.codec == Decoder::Codec::kZstd &&
         !room.empty() && !input.empty()) {
    status = decoder->decode(input, room);
  }
  if (!room.empty() ||
      (status != Decoder::Status::kStreamEnded && status != Decoder::Status::kUnfinished)) {
    file_.refuse(fmt::format(
        "is truncated or damaged: the compressed cluster at byte {} of the disk does not unpack",
        cluster.index << header_.cluster_bits));
  }
  decompressed_index_ = cluster.index;
  return decompressed_;
}

void Qcow2Image::read_within(std::uint64_t offset, std::span<std::byte> into) {
  while (!into.empty()) {
    const std::uint64_t skip = offset % header_.cluster_size();
    const auto piece = into.first(std::min(into.size(), header_.cluster_size() - skip));
    const Cluster cluster = find(offset >> header_.cluster_bits);
    if (cluster.kind == Cluster::Kind::kPlain) {
      file_.read(cluster.offset + skip, piece);
    } else if (cluster.kind == Cluster::Kind::kCompressed) {
      std::ranges::copy(decompress(cluster).subspan(skip, piece.size()), piece.begin());
    } else if (cluster.kind == Cluster::Kind::kAbsent && backing_) {
      backing_->read(offset, piece);
    } else {
      std::ranges::fill(piece, std::byte{0});
    }
    offset += piece.size();
    into = into.subspan(piece.size());
  }
}

}  // namespace emulator
