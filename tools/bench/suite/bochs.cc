#include "tools/bench/suite/bochs.h"

#include <fmt/core.h>

#include <cstdint>
#include <cstring>
#include <string>

#include "tools/files.h"

namespace tools::suite {
namespace {

namespace fs = std::filesystem;

// These are agreed with guest-images/suite/boot_sector.S.
constexpr std::size_t kSector = 512;
constexpr std::size_t kChunk = 64 * kSector;
constexpr std::size_t kExtents = 0x1c0;
constexpr std::uint32_t kSetupAddress = 0x1'0000;

constexpr std::uint32_t kKernelAddress = 0x10'0000;
constexpr std::uint32_t kInitrdAddress = 0x1000'0000;
constexpr std::size_t kCylinder = kSector * 16 * 63;

template <typename Field>
void put(std::string& bytes, std::size_t offset, Field value) {
  std::memcpy(&bytes.at(offset), &value, sizeof value);
}

void pad(std::string& bytes, std::size_t multiple) {
  bytes.resize((bytes.size() + multiple - 1) / multiple * multiple);
}

// The kernel's real-mode part, with what a loader must tell it, its heap and its command line.
std::string filled_in(std::string setup, std::size_t initrd_size, const std::string& command_line) {
  constexpr std::uint16_t kHeapEnd = 0xe000;
  setup.resize(kHeapEnd);
  put<std::uint16_t>(setup, 0x1fa, 0xffff);                    // vid_mode: as it is
  put<std::uint8_t>(setup, 0x210, 0xff);                       // type_of_loader
  put<std::uint8_t>(setup, 0x211, 0x81);                       // loadflags: high, with a heap
  put<std::uint32_t>(setup, 0x218, kInitrdAddress);            // ramdisk_image
  put<std::uint32_t>(setup, 0x21c, initrd_size);               // ramdisk_size
  put<std::uint16_t>(setup, 0x224, kHeapEnd - 0x200);          // heap_end_ptr
  put<std::uint32_t>(setup, 0x228, kSetupAddress + kHeapEnd);  // cmd_line_ptr
  return setup + command_line + '\0';
}

std::string disk_of(const Guest& guest) {
  const std::string kernel = read_file(guest.kernel);
  const std::string initrd = read_file(guest.initrd);
  const std::size_t setup_size = (static_cast<std::uint8_t>(kernel.at(0x1f1)) + 1U) * kSector;

  std::string disk = read_file(guest_folder() / "boot-sector");
  std::size_t entry = kExtents;
  const auto add = [&](std::uint32_t address, std::string bytes) {
    pad(bytes, kChunk);
    put<std::uint32_t>(disk, entry, bytes.size() / kChunk);
    put(disk, entry + 4, address);
    entry += 8;
    disk += bytes;
  };
  add(kSetupAddress, filled_in(kernel.substr(0, setup_size), initrd.size(), guest.command_line));
  add(kKernelAddress, kernel.substr(setup_size));
  add(kInitrdAddress, initrd);
  pad(disk, kCylinder);
  return disk;
}

}  // namespace

fs::path bochs_program() {
  return guest_folder() / "bochs" / "bochs";
}

Launch launch_bochs(const Guest& guest, const fs::path& folder) {
  write_file(folder / "disk", disk_of(guest));
  // An instruction is a nanosecond, and idle time is skipped, as in sva-emu.
  write_file(folder / "bochsrc",
             fmt::format(R"(display_library: nogui
cpu: model=broadwell_ult, ips=1000000000, reset_on_triple_fault=0, ignore_bad_msrs=1, mwait_is_nop=1
clock: sync=none
memory: guest={0}, host={0}
romimage: file="{1}/bios"
vgaromimage: file=/usr/share/seabios/vgabios-isavga.bin
pci: enabled=1, chipset=i440fx
vga: extension=none
ata0-master: type=disk, path="{2}/disk"
boot: disk
com1: enabled=1, mode=file, dev=/dev/stdout
speaker: enabled=0
info: action=ignore
error: action=ignore
panic: action=fatal
)",
                         kMebibytes, bochs_program().parent_path().string(), folder.string()));
  return {.words = {bochs_program(), "-q", "-f", folder / "bochsrc"}};
}

}  // namespace tools::suite
