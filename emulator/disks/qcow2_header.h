// The header of a qcow2 file, version 2 or 3, as QEMU's "Qcow2 Image File Format" describes it.
#pragma once

#include <cstdint>
#include <string>

#include "emulator/disks/decoder.h"
#include "emulator/disks/host_file.h"

namespace emulator {

struct Qcow2Header {
  std::uint32_t version = 0;
  std::uint32_t cluster_bits = 0;
  std::uint64_t disk_size = 0;
  // The part of the L1 table that covers the disk. It lies within the file.
  std::uint64_t l1_offset = 0;
  std::uint64_t l1_entries = 0;
  Decoder::Codec codec = Decoder::Codec::kDeflate;
  // Hostile text. Each is empty if the image does not give it.
  std::string backing_name;
  std::string backing_format;

  std::uint64_t cluster_size() const { return std::uint64_t{1} << cluster_bits; }
  std::uint64_t l2_entries() const { return cluster_size() / sizeof(std::uint64_t); }
};

// Throws InputError if the header is damaged or asks for a feature that we lack.
Qcow2Header read_qcow2_header(const HostFile& file);

}  // namespace emulator
