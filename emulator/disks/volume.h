// What a disk's own contents say about it.
#pragma once

#include "emulator/disks/host_file.h"
#include "emulator/disks/image.h"

namespace emulator {

bool holds_iso_volume(Image& image);

// A raw image does not record its size, but the ISO volume, GPT or MBR in it does. Throws
// InputError if that says that the file should be longer.
void check_raw_is_whole(const HostFile& file);

}  // namespace emulator
