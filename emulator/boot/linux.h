// Linux's 32-bit boot protocol, for a bzImage.
#pragma once

#include "cpu-model/processors.h"
#include "emulator/boot/boot_memory.h"
#include "emulator/bytes.h"

namespace emulator {

bool is_linux_image(ByteView file);
cpu::EntryState load_linux(BootMemory& memory, bool has_screen);

}  // namespace emulator
