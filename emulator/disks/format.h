// Tells a disk image's file format from its content.
#pragma once

#include <filesystem>

#include "emulator/bytes.h"
#include "emulator/disks/host_file.h"

namespace emulator {

enum class ImageFormat : unsigned char { kRaw, kQcow2, kXz, kGzip, kZstd };

// Throws InputError, with advice, for a format that is known but cannot be read. `origin` is the
// file that the user has, of which `file` may be the unpacked copy.
ImageFormat detect_format(const HostFile& file, const std::filesystem::path& origin);

// Whether a file that starts with this sector would be taken for anything but a raw image.
bool has_format_signature(ByteView first_sector);

}  // namespace emulator
