#include "emulator/boot/multiboot.h"

#include <fmt/core.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "emulator/boot/elf_kernel.h"

namespace emulator {
namespace {

constexpr std::uint32_t kHeaderMagic = 0x1badb002;
constexpr std::uint32_t kLoaderMagic = 0x2badb002;
constexpr std::uint64_t kSearchedBytes = 8192;
// Xen drops the first word of each command line as a file name, unless the loader is GRUB 2.
constexpr std::string_view kLoaderName = "sva-emu, like GRUB 2";

// The low half of the header's flags are demands. Aligned modules and a memory map are always
// given, and a video mode is only ever a preference.
constexpr std::uint32_t kUnknownDemands = 0xfff8;
constexpr std::uint32_t kHasAddresses = 1U << 16;

struct Header {
  std::uint32_t magic, flags, checksum;
};

struct Addresses {
  std::uint32_t header, load, load_end, bss_end, entry;
};

struct Information {
  static constexpr std::uint32_t kMemoryCommandLineModulesMapAndName = 0x24d;

  std::uint32_t flags = kMemoryCommandLineModulesMapAndName;
  std::uint32_t lower_kibibytes = 0, upper_kibibytes = 0;
  std::uint32_t boot_device = 0;
  std::uint32_t command_line = 0;
  std::uint32_t module_count = 0, modules = 0;
  std::array<std::uint32_t, 4> symbols = {};
  std::uint32_t map_size = 0, map = 0;
  std::uint32_t drives_size = 0, drives = 0, configuration = 0;
  std::uint32_t loader_name = kLoaderNameAddress.value();
};

struct Module {
  std::uint32_t start, end, name, reserved;
};

struct Found {
  std::uint64_t offset;
  std::uint32_t flags;
};

std::optional<Found> find_header(ByteView file) {
  for (std::uint64_t offset = 0; offset + sizeof(Header) <= kSearchedBytes; offset += 4) {
    const auto header = read_at<Header>(file, offset);
    if (header && header->magic == kHeaderMagic &&
        header->magic + header->flags + header->checksum == 0) {
      return Found{offset, header->flags};
    }
  }
  return std::nullopt;
}

cpu::Physical load_by_addresses(BootMemory& memory, std::uint64_t header_offset) {
  const ImageFile& kernel = memory.kernel();
  const auto at = read_at<Addresses>(kernel.bytes(), header_offset + sizeof(Header));
  if (!at || at->header < at->load || at->header - at->load > header_offset) {
    kernel.refuse("has impossible addresses in its Multiboot header");
  }
  const std::uint64_t start = header_offset - (at->header - at->load);
  const auto contents =
      slice(kernel.bytes(), start,
            at->load_end == 0 ? kernel.bytes().size() - start : at->load_end - at->load);
  if (!contents) {
    kernel.refuse("is truncated: it is shorter than its Multiboot header promises");
  }
  const std::uint64_t size = at->bss_end == 0 ? contents->size() : at->bss_end - at->load;
  if (size < contents->size() || at->entry - at->load >= contents->size()) {
    kernel.refuse("has impossible addresses in its Multiboot header");
  }
  memory.put_kernel(cpu::Physical(at->load), *contents, size);
  return cpu::Physical(at->entry);
}

cpu::Physical load_image(BootMemory& memory) {
  const ImageFile& kernel = memory.kernel();
  const auto header = find_header(kernel.bytes());
  if (!header) {
    kernel.refuse("has no Multiboot header");
  }
  if ((header->flags & kUnknownDemands) != 0) {
    kernel.refuse(fmt::format("demands unknown Multiboot features (flags {:#x})", header->flags));
  }
  if ((header->flags & kHasAddresses) != 0) {
    return load_by_addresses(memory, header->offset);
  }
  if (!ElfKernel::is_elf(kernel.bytes())) {
    kernel.refuse("has a Multiboot header without load addresses, but is not an ELF file");
  }
  const ElfKernel elf(kernel);
  elf.load(memory, elf.physical_entry());
  return elf.physical_entry();
}

// Xen returns to real mode to ask the BIOS about the machine, and copes with a refusal.
void refuse_bios_calls(BootMemory& memory) {
  constexpr std::uint16_t kSegment = 0xf000, kOffset = 0xff00;
  // mov ah, 0x86 ("unsupported"); stc; retf 2
  constexpr std::array<std::uint8_t, 6> kRefusal = {0xb4, 0x86, 0xf9, 0xca, 0x02, 0x00};
  memory.put(cpu::Physical(kSegment * 16 + kOffset), bytes_of(kRefusal));
  std::array<std::uint32_t, 256> vectors{};
  vectors.fill(std::uint32_t{kSegment} << 16 | kOffset);
  memory.put(cpu::Physical(0), bytes_of(vectors));
}

}  // namespace

bool is_multiboot_image(ByteView file) {
  return find_header(file).has_value();
}

cpu::EntryState load_multiboot(BootMemory& memory) {
  cpu::EntryState state{.entry = load_image(memory)};
  refuse_bios_calls(memory);

  Information information;
  information.lower_kibibytes = kExtendedBiosDataAddress.value() >> 10;
  information.upper_kibibytes = (memory.low_end() - kHighMemoryAddress) >> 10;
  information.command_line = memory.put_command_line(kLongestCommandLine).value();
  information.modules = kModuleListAddress.value();
  for (const auto& [contents, arguments] : memory.put_modules()) {
    const Module module = {static_cast<std::uint32_t>(contents.first.value()),
                           static_cast<std::uint32_t>(contents.end().value()),
                           static_cast<std::uint32_t>(arguments.value()), 0};
    memory.put(kModuleListAddress + information.module_count++ * sizeof module, bytes_of(module));
  }
  memory.put(kLoaderNameAddress, text_bytes(kLoaderName));
  Bytes map;
  for (const MemoryMapEntry& entry : memory.map()) {
    append(map, bytes_of(std::uint32_t{sizeof entry}));
    append(map, bytes_of(entry));
  }
  memory.put(kMemoryMapAddress, map);
  information.map = kMemoryMapAddress.value();
  information.map_size = map.size();
  memory.put(kBootInfoAddress, bytes_of(information));

  state.general[cpu::kRax] = kLoaderMagic;
  state.general[cpu::kRbx] = kBootInfoAddress.value();
  return state;
}

}  // namespace emulator
