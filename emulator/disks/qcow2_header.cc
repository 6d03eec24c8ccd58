#include "emulator/disks/qcow2_header.h"

#include <endian.h>
#include <fmt/core.h>

#include <algorithm>
#include <bit>
#include <cstddef>
#include <map>
#include <string_view>

#include "emulator/bytes.h"
#include "emulator/disks/image.h"

namespace emulator {
namespace {

// Big-endian.
struct StoredHeader {
  std::uint32_t magic;
  std::uint32_t version;
  std::uint64_t backing_name_offset;
  std::uint32_t backing_name_size;
  std::uint32_t cluster_bits;
  std::uint64_t disk_size;
  std::uint32_t encryption;
  std::uint32_t l1_entries;
  std::uint64_t l1_offset;
  std::uint64_t refcount_offset;
  std::uint32_t refcount_clusters;
  std::uint32_t snapshot_count;
  std::uint64_t snapshot_offset;
  // Version 3 only.
  std::uint64_t incompatible_features;
  std::uint64_t compatible_features;
  std::uint64_t autoclear_features;
  std::uint32_t refcount_order;
  std::uint32_t header_size;
};
static_assert(sizeof(StoredHeader) == 104);

constexpr std::uint32_t kMinClusterBits = 9;
constexpr std::uint32_t kMaxClusterBits = 21;
constexpr std::uint64_t kMaxL1Entries = std::uint64_t{4} << 20;
constexpr std::uint32_t kMaxNameSize = 1023;

// Incompatible features.
constexpr std::uint64_t kStaleRefcounts = 1;  // harmless, because only a writer needs them
constexpr std::uint64_t kCorrupt = 2;
constexpr std::uint64_t kExternalData = 4;
constexpr std::uint64_t kOtherCompression = 8;
constexpr std::uint64_t kExtendedL2 = 16;

constexpr std::uint32_t kBackingFormatExtension = 0xe2792aca;
constexpr std::uint32_t kFeatureNamesExtension = 0x6803f857;
using Extensions = std::map<std::uint32_t, ByteView>;

[[noreturn]] void refuse_feature(const HostFile& file, std::string_view feature) {
  file.refuse(fmt::format("uses {}, which is not supported", feature));
}

// `area` runs from the header's end to the backing file's name, or the end of the first cluster.
Extensions read_extensions(const HostFile& file, ByteView area) {
  struct Prefix {
    std::uint32_t type;
    std::uint32_t size;
  };
  Extensions extensions;
  for (std::uint64_t offset = 0;;) {
    const auto prefix = read_at<Prefix>(area, offset);
    if (!prefix || prefix->type == 0) {
      return extensions;
    }
    const auto data = slice(area, offset + sizeof(Prefix), be32toh(prefix->size));
    if (!data) {
      file.refuse("is truncated or damaged: a qcow2 header extension is too long");
    }
    extensions[be32toh(prefix->type)] = *data;
    offset += sizeof(Prefix) + round_up(data->size(), 8);
  }
}

std::string describe_feature(int bit, ByteView names) {
  constexpr std::size_t kRowSize = 48;  // the kind (0 for incompatible), the bit, and the name
  const std::string description = fmt::format("the incompatible qcow2 feature {}", bit);
  for (; names.size() >= kRowSize; names = names.subspan(kRowSize)) {
    if (names[0] == std::byte{0} && std::to_integer<int>(names[1]) == bit) {
      const std::string_view name = as_text(names.subspan(2, kRowSize - 2));
      return fmt::format("{} ({})", description, escaped(name.substr(0, name.find('\0'))));
    }
  }
  return description;
}

void check_features(const HostFile& file, std::uint64_t features, ByteView names) {
  if ((features & kCorrupt) != 0) {
    file.refuse("is marked as corrupt; 'qemu-img check -r all' may mend it");
  }
  if ((features & kExternalData) != 0) {
    refuse_feature(file, "an external data file");
  }
  if ((features & kExtendedL2) != 0) {
    refuse_feature(file, "the extended L2 format");
  }
  if (const std::uint64_t unknown = features & ~(kStaleRefcounts | kOtherCompression)) {
    refuse_feature(file, describe_feature(std::countr_zero(unknown), names));
  }
}

Decoder::Codec read_codec(const HostFile& file, ByteView whole_header, std::uint64_t features) {
  const int type = read_at<std::uint8_t>(whole_header, sizeof(StoredHeader)).value_or(0);
  if (type > 1) {
    refuse_feature(file, fmt::format("qcow2 compression type {}", type));
  }
  if ((type != 0) != ((features & kOtherCompression) != 0)) {
    file.refuse("is damaged: its qcow2 header disagrees with itself about compression");
  }
  return type == 0 ? Decoder::Codec::kDeflate : Decoder::Codec::kZstd;
}

void read_geometry(const HostFile& file, const StoredHeader& stored, Qcow2Header& header) {
  header.cluster_bits = be32toh(stored.cluster_bits);
  if (header.cluster_bits < kMinClusterBits || header.cluster_bits > kMaxClusterBits) {
    file.refuse("is damaged: its cluster size is not between 512 bytes and 2 MiB");
  }
  header.disk_size = be64toh(stored.disk_size);
  if (header.disk_size > Image::kMaxSize) {
    file.refuse(fmt::format("describes a disk of more than {} TiB", Image::kMaxSize >> 40));
  }
  const std::uint64_t bytes_per_entry = header.l2_entries() * header.cluster_size();
  header.l1_entries = round_up(header.disk_size, bytes_per_entry) / bytes_per_entry;
  header.l1_offset = be64toh(stored.l1_offset);
  if (header.l1_entries > std::min<std::uint64_t>(be32toh(stored.l1_entries), kMaxL1Entries)) {
    file.refuse("is damaged: its L1 table does not cover the disk");
  }
  if (header.l1_offset % header.cluster_size() != 0 ||
      (header.l1_offset == 0 && header.l1_entries != 0)) {
    file.refuse("is damaged: its L1 table is misplaced");
  }
  if (!file.contains(header.l1_offset, header.l1_entries * sizeof(std::uint64_t))) {
    file.refuse("is truncated or damaged: its L1 table lies beyond the end of the file");
  }
}

}  // namespace

Qcow2Header read_qcow2_header(const HostFile& file) {
  const auto stored = read_at<StoredHeader>(file.read_up_to(0, sizeof(StoredHeader)), 0);
  if (!stored) {
    file.refuse("is truncated: it ends within its qcow2 header");
  }
  Qcow2Header header;
  header.version = be32toh(stored->version);
  if (header.version != 2 && header.version != 3) {
    refuse_feature(file, fmt::format("qcow2 version {}", header.version));
  }
  if (stored->encryption != 0) {
    refuse_feature(file, "encryption");
  }
  read_geometry(file, *stored, header);

  const Bytes cluster = file.read_up_to(0, header.cluster_size());
  const bool is_v3 = header.version == 3;
  const std::uint64_t header_size =
      is_v3 ? be32toh(stored->header_size) : offsetof(StoredHeader, incompatible_features);
  if (header_size > cluster.size() || (is_v3 && header_size < sizeof(StoredHeader))) {
    file.refuse("is damaged: its qcow2 header has an impossible size");
  }
  ByteView rest = ByteView(cluster).subspan(header_size);
  if (const std::uint64_t offset = be64toh(stored->backing_name_offset); offset != 0) {
    const auto name = slice(cluster, offset, be32toh(stored->backing_name_size));
    if (!name || offset < header_size || name->size() > kMaxNameSize ||
        as_text(*name).find('\0') != std::string_view::npos) {
      file.refuse("is damaged: the name of its backing file is malformed");
    }
    header.backing_name = as_text(*name);
    rest = rest.first(offset - header_size);
  }

  Extensions extensions = read_extensions(file, rest);
  header.backing_format = as_text(extensions[kBackingFormatExtension]).substr(0, kMaxNameSize);
  const std::uint64_t features = is_v3 ? be64toh(stored->incompatible_features) : 0;
  check_features(file, features, extensions[kFeatureNamesExtension]);
  header.codec = read_codec(file, ByteView(cluster).first(header_size), features);
  return header;
}

}  // namespace emulator
