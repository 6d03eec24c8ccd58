// The smallest kernel of each format that direct boot takes.
#pragma once

#include <asm/bootparam.h>
#include <elf.h>

#include <array>
#include <cstdint>
#include <cstring>
#include <string>

#include "emulator/bytes.h"

namespace emulator {

inline constexpr std::uint32_t kMiB = 1U << 20;
inline constexpr std::uint32_t kCode = 0xc0dec0de;

template <typename T>
void put(std::string& file, std::size_t offset, const T& value) {
  file.replace(offset, sizeof value, as_text(bytes_of(value)));
}

inline std::string bz_image(std::uint16_t version = 0x20f) {
  setup_header header = {};
  header.setup_sects = 1;
  header.syssize = 64;
  header.jump = 0x6aeb;
  header.header = 0x53726448;
  header.version = version;
  header.loadflags = LOADED_HIGH;
  header.initrd_addr_max = 0x7fffffff;
  header.relocatable_kernel = 1;
  header.cmdline_size = 20;
  header.pref_address = std::uint64_t{2} * kMiB;
  header.init_size = 4 * kMiB;
  std::string file(2048, '\0');
  put(file, 0x1f1, header);
  put(file, 1024, kCode);
  return file;
}

// One segment, linked high and loaded at `address`, with room for a note at offset 0x200.
template <typename FileHeader, typename ProgramHeader>
std::string elf(std::uint32_t address) {
  FileHeader header = {};
  std::memcpy(header.e_ident, ELFMAG, SELFMAG);
  header.e_ident[EI_CLASS] = sizeof header == sizeof(Elf64_Ehdr) ? ELFCLASS64 : ELFCLASS32;
  header.e_machine = EM_386;
  header.e_entry = 0xc0000000;
  header.e_phoff = 0x40;
  header.e_phentsize = sizeof(ProgramHeader);
  header.e_phnum = 2;
  std::array<ProgramHeader, 2> segments = {};
  segments[0].p_type = PT_LOAD;
  segments[0].p_offset = 0x300;
  segments[0].p_vaddr = 0xc0000000;
  segments[0].p_paddr = address;
  segments[0].p_filesz = 0x100;
  segments[0].p_memsz = 0x2000;
  segments[1].p_type = PT_NOTE;
  segments[1].p_offset = 0x200;
  segments[1].p_filesz = 20;
  std::string file(0x400, '\0');
  put(file, 0, header);
  put(file, 0x40, segments);
  put(file, 0x300, kCode);
  return file;
}

inline std::array<std::uint32_t, 3> multiboot_header(std::uint32_t flags) {
  return {0x1badb002, flags, -(0x1badb002 + flags)};
}

inline std::string multiboot_elf(std::uint32_t address = kMiB, std::uint32_t flags = 3) {
  std::string file = elf<Elf32_Ehdr, Elf32_Phdr>(address);
  put(file, 0x100, multiboot_header(flags));
  return file;
}

inline std::string multiboot_flat() {
  std::string file(64, '\0');
  put(file, 8, multiboot_header(0x10000));
  put(file, 20, std::array<std::uint32_t, 5>{kMiB + 4, kMiB, kMiB + 60, 0, kMiB + 40});
  put(file, 44, kCode);
  return file;
}

inline std::string pvh_elf() {
  std::string file = elf<Elf64_Ehdr, Elf64_Phdr>(kMiB);
  put(file, 0x200, std::array<std::uint32_t, 5>{4, 4, 18, 0x006e6558, kMiB});
  return file;
}

}  // namespace emulator
