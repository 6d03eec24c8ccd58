// Boots a kernel without firmware: tells its format by content, loads it, and leaves in memory what
// firmware would have left.
#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "cpu-model/processors.h"
#include "emulator/boot/boot_module.h"
#include "emulator/memory/gate.h"

namespace emulator {

struct DirectBoot {
  std::filesystem::path kernel;
  std::filesystem::path initrd = {};  // empty for none
  std::string command_line = {};
  unsigned cpu_count = 1;
  unsigned card_count = 0;  // on the PCI bus
  std::vector<BootModule> modules = {};
  bool has_iommu = false;
};

// RAM must be untouched. Throws InputError.
cpu::EntryState load_kernel(const DirectBoot& boot, MemoryGate& memory);

}  // namespace emulator
