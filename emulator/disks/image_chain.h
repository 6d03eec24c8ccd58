// Opens an image for reading, with its wrapper and its backing files, and decides which host files
// an image may name.
#pragma once

#include <memory>

#include "emulator/disks/host_file.h"
#include "emulator/disks/image.h"
#include "emulator/disks/open_disk.h"

namespace emulator {

// `file` is the one that the user named. Throws InputError.
std::unique_ptr<Image> open_image_chain(HostFile file, const DiskOptions& options);

}  // namespace emulator
