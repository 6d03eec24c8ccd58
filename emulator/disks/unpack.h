// The cache of unpacked images. A copy is named by the SHA-256 of the compressed file, so it can
// never be stale, and it gets that name only once it is whole.
#pragma once

#include "emulator/disks/decoder.h"
#include "emulator/disks/host_file.h"
#include "emulator/disks/open_disk.h"

namespace emulator {

// Opens the unpacked copy of `source`, under the same title, and makes it first if there is none.
// It waits while another run unpacks. Throws InputError.
HostFile open_unpacked(const HostFile& source, Decoder::Codec codec, const DiskOptions& options);

}  // namespace emulator
