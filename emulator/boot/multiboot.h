// Multiboot, version 1. The initrd, if there is one, is the last module.
#pragma once

#include "cpu-model/processors.h"
#include "emulator/boot/boot_memory.h"
#include "emulator/bytes.h"

namespace emulator {

bool is_multiboot_image(ByteView file);
cpu::EntryState load_multiboot(BootMemory& memory);

}  // namespace emulator
