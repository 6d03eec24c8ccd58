#include "emulator/boot/linux.h"

#include <asm/bootparam.h>
#include <fmt/core.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <cstring>

#include "emulator/devices/screen_frame.h"

namespace emulator {
namespace {

constexpr std::size_t kHeaderOffset = offsetof(boot_params, hdr);
constexpr std::size_t kSignatureOffset = kHeaderOffset + offsetof(setup_header, header);
constexpr std::uint32_t kSignature = 0x53726448;  // "HdrS"
constexpr std::uint16_t kOldestProtocol = 0x0206;
constexpr std::uint64_t kSectorSize = 512;
constexpr std::uint64_t kParagraphSize = 16;
constexpr std::uint8_t kUnregisteredLoader = 0xff;

// Fields that this kernel's protocol does not have are zero.
setup_header read_header(const ImageFile& kernel) {
  const auto whole = read_at<setup_header>(kernel.bytes(), kHeaderOffset);
  if (!whole) {
    kernel.refuse("is truncated within its header");
  }
  if (whole->version < kOldestProtocol || (whole->loadflags & LOADED_HIGH) == 0) {
    kernel.refuse("is too old: a bzImage with boot protocol 2.06 or later is needed");
  }
  // The header starts with a short jump over itself.
  const std::size_t size = offsetof(setup_header, header) + (whole->jump >> 8);
  if (size < offsetof(setup_header, hardware_subarch) || whole->syssize == 0) {
    kernel.refuse("has a damaged bzImage header");
  }
  setup_header header = {};
  std::memcpy(&header, &*whole, std::min(size, sizeof header));
  return header;
}

ByteView protected_mode_part(const ImageFile& kernel, const setup_header& header) {
  const std::uint64_t start =
      ((header.setup_sects == 0 ? 4 : header.setup_sects) + 1) * kSectorSize;
  const std::uint64_t end = start + header.syssize * kParagraphSize;
  if (round_up(kernel.bytes().size(), kParagraphSize) < end) {
    kernel.refuse(fmt::format("is truncated: it has {} bytes, and its header promises {}",
                              kernel.bytes().size(), end));
  }
  return kernel.bytes().subspan(start);
}

void describe_screen(screen_info& screen) {
  screen.orig_video_mode = 3;
  screen.orig_video_cols = ScreenFrame::kColumns;
  screen.orig_video_lines = ScreenFrame::kRows;
  screen.orig_video_isVGA = 1;
  screen.orig_video_points = 16;
}

}  // namespace

bool is_linux_image(ByteView file) {
  return read_at<std::uint32_t>(file, kSignatureOffset) == kSignature;
}

cpu::EntryState load_linux(BootMemory& memory, bool has_screen) {
  boot_params parameters = {};
  setup_header& header = parameters.hdr;
  header = read_header(memory.kernel());
  const ByteView code = protected_mode_part(memory.kernel(), header);

  // Wherever it is loaded, the kernel needs room to unpack itself at its preferred address.
  const cpu::Physical preferred =
      header.pref_address != 0 ? cpu::Physical(header.pref_address) : kHighMemoryAddress;
  const cpu::Physical entry = header.relocatable_kernel != 0 ? preferred : kHighMemoryAddress;
  memory.put_kernel(preferred, {}, header.init_size);
  memory.put_kernel(entry, code, code.size());
  const PhysicalRange initrd = memory.put_initrd(cpu::Physical(header.initrd_addr_max) + 1);

  header.type_of_loader = kUnregisteredLoader;
  header.code32_start = entry.value();
  header.ramdisk_image = initrd.first.value();
  header.ramdisk_size = initrd.size;
  header.cmd_line_ptr = memory.put_command_line(header.cmdline_size).value();
  header.setup_data = 0;
  if (has_screen) {
    describe_screen(parameters.screen_info);
  }
  parameters.acpi_rsdp_addr = kAcpiTablesAddress.value();
  for (const MemoryMapEntry& range : memory.map()) {
    parameters.e820_table[parameters.e820_entries++] = {range.address, range.size, range.type};
  }
  memory.put(kBootInfoAddress, bytes_of(parameters));

  cpu::EntryState state{.entry = entry};
  state.general[cpu::kRsi] = kBootInfoAddress.value();
  return state;
}

}  // namespace emulator
