// Xen's PVH boot protocol, for an ELF kernel such as vmlinux. The initrd is the last module.
#pragma once

#include "cpu-model/processors.h"
#include "emulator/boot/boot_memory.h"

namespace emulator {

cpu::EntryState load_pvh(BootMemory& memory);

}  // namespace emulator
