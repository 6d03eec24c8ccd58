// A file that a Multiboot or PVH kernel is handed, such as Xen's first domain.
#pragma once

#include <filesystem>
#include <string>

namespace emulator {

struct BootModule {
  std::filesystem::path file;
  std::string arguments = {};
};

}  // namespace emulator
