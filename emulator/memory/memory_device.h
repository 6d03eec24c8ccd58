// Registers in physical memory, which only processors reach.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

namespace emulator {

// Accesses may have any size and alignment, but never cross a page.
class MemoryDevice {
 public:
  virtual ~MemoryDevice() = default;
  virtual void read_memory(std::uint64_t offset, std::span<std::byte> data) = 0;
  virtual void write_memory(std::uint64_t offset, std::span<const std::byte> data) = 0;
};

}  // namespace emulator
