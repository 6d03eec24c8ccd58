// An x86 ELF executable of 32 or 64 bits, as far as a boot loader cares.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "cpu-model/address.h"
#include "emulator/boot/boot_memory.h"
#include "emulator/boot/image_file.h"
#include "emulator/bytes.h"

namespace emulator {

class ElfKernel {
 public:
  static bool is_elf(ByteView file);

  // Throws InputError. The file must outlive this object.
  explicit ElfKernel(const ImageFile& file);

  std::optional<ByteView> note(std::string_view owner, std::uint32_t type) const;
  cpu::Physical physical_entry() const;
  // Puts each segment at its physical address. One of them must hold `entry`.
  void load(BootMemory& memory, cpu::Physical entry) const;

 private:
  struct Segment {
    cpu::Virtual linked_at;
    PhysicalRange range;
    ByteView contents;
  };

  template <typename FileHeader, typename ProgramHeader>
  void read_headers(const ImageFile& file);

  cpu::Virtual entry_;
  std::vector<Segment> segments_;
  std::vector<ByteView> note_segments_;
};

}  // namespace emulator
