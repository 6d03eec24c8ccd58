#include "emulator/boot/firmware.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <string_view>
#include <system_error>
#include <vector>

#include "cpu-model/check.h"
#include "emulator/boot/boot_memory.h"
#include "emulator/boot/option_rom.h"
#include "emulator/input_error.h"

namespace emulator {
namespace {

constexpr std::uint64_t kKibibyte = 1U << 10;
constexpr std::uint64_t kMebibyte = 1U << 20;
constexpr std::uint64_t kRomSize = 256 * kKibibyte;
constexpr std::uint64_t kAcpiTablesSize = 64 * kKibibyte;
constexpr std::string_view kRootPointerFile = "etc/acpi/rsdp";
constexpr std::string_view kOptionRomFile = "genroms/sva-emu.bin";
constexpr PciFunction::Identity kPiix4Power = {0x8086, 0x7113, 0x06800003};

// The one command of etc/table-loader that we need: to copy a file to where kernels look for it.
struct AllocateCommand {
  std::uint32_t command = 1;
  std::array<char, FwCfg::kNameSize> file = {};
  std::uint32_t alignment = 16;
  std::uint8_t zone = 2;  // the BIOS's own segment
  std::array<std::uint8_t, 63> padding = {};
};
static_assert(sizeof(AllocateCommand) == 128);

ImageFile read_rom(const std::filesystem::path& path) {
  if (std::error_code unreadable; !std::filesystem::exists(path, unreadable)) {
    throw InputError(
        fmt::format("booting a disk needs the firmware {}, which Debian's package seabios installs",
                    path.string()));
  }
  ImageFile rom("firmware", path, kMebibyte);
  if (rom.bytes().size() != kRomSize) {
    rom.refuse("is not SeaBIOS's ROM of 256 KiB");
  }
  return rom;
}

void enable_shadow_ram(PciFunction& host_bridge) {
  constexpr std::uint8_t kPam = 0x59;
  host_bridge.preset(kPam, std::array<std::uint8_t, 7>{0x30, 0x33, 0x33, 0x33, 0x33, 0x33, 0x33});
}

// The function only points at the board's ACPI ports, which SeaBIOS needs for APM and as its timer.
void describe_power(PciFunction& function) {
  constexpr std::uint8_t kPortBase = 0x40;
  constexpr std::uint8_t kDeviceActivity = 0x58;
  constexpr std::uint8_t kMiscellaneous = 0x80;
  // Nothing here raises an SMI. This bit makes SeaBIOS take SMM as set up, and not wait for one.
  constexpr std::uint32_t kSmiOnApmCommand = 1U << 25;
  function.preset(kPortBase, std::uint32_t{kAcpiEventPort | 1U});
  function.preset(kDeviceActivity, kSmiOnApmCommand);
  function.preset(kMiscellaneous, std::uint8_t{1});  // the ports are enabled
}

void fill_cmos(Rtc& cmos, const Ram& ram, const FirmwareBoot& boot) {
  const auto set = [&](std::uint8_t first, unsigned size, std::uint64_t value) {
    value = std::min(value, (std::uint64_t{1} << 8 * size) - 1);
    for (unsigned byte = 0; byte < size; ++byte) {
      cmos.set_memory(first + byte, value >> 8 * byte);
    }
  };
  constexpr std::uint64_t kBlock = 64 * kKibibyte;
  constexpr std::uint8_t kHardDisk = 2;
  constexpr std::uint8_t kCd = 3;
  const std::uint64_t low = ram.ranges().front().size;
  set(0x15, 2, 640);
  set(0x17, 2, (low - kMebibyte) / kKibibyte);
  set(0x30, 2, (low - kMebibyte) / kKibibyte);
  set(0x34, 2, (low - std::min(low, 16 * kMebibyte)) / kBlock);
  set(0x5b, 3, (ram.size() - low) / kBlock);
  set(0x3d, 1, boot.boot_channel == kCdChannel ? kCd : kHardDisk);
  set(0x5f, 1, boot.hardware.cpu_count - 1);
}

}  // namespace

Firmware::Firmware(const FirmwareBoot& boot, MemoryGate& memory, Board& board,
                   const PowerSwitch& power)
    : rom_(read_rom(boot.rom)), config_(board.ports()), power_function_(kPiix4Power) {
  place_rom(memory);
  enable_shadow_ram(board.pci().host_bridge());
  describe_power(power_function_);
  board.pci().attach(kPiixSlot, 3, power_function_);
  fill_cmos(board.rtc(), memory.ram(), boot);
  describe_memory(memory, boot.hardware);
  describe_boot(boot);
  board.ports().map_wide(
      kBootFailurePort, 1, [](unsigned, unsigned) { return ~0U; },
      [power](unsigned, unsigned, std::uint32_t value) {
        if (value == kBootFailureWord) {
          power({Outcome::Kind::kHalted, "the firmware found no bootable device"});
        }
      });
}

void Firmware::place_rom(MemoryGate& memory) {
  memory.map_rom(cpu::Physical(Ram::kHoleEnd - kRomSize), rom_.bytes());
  cpu::check(memory.poke(kHighMemoryAddress - kRomSize, rom_.bytes()), "the shadow lies in RAM");
}

// The ACPI tables lie ready at the end of low RAM, so only their root pointer is left to load.
void Firmware::describe_memory(MemoryGate& memory, const AcpiHardware& hardware) {
  std::vector<MemoryMapEntry> map;
  for (const PhysicalRange& range : memory.ram().ranges()) {
    map.push_back({range.first.value(), range.size, MemoryMapEntry::kUsable});
  }
  const cpu::Physical low_end = memory.ram().ranges().front().end();
  const cpu::Physical address = low_end - kAcpiTablesSize;
  map.front().size -= kAcpiTablesSize;
  map.push_back({address.value(), kAcpiTablesSize, MemoryMapEntry::kReserved});
  config_.add_file("etc/e820", std::as_bytes(std::span(map)));

  const Bytes tables = build_acpi_tables(address, hardware, low_end);
  cpu::check(memory.poke(address, tables), "the ACPI tables fit their place");
  config_.add_file(kRootPointerFile, ByteView(tables).first(kAcpiRootPointerSize));
  AllocateCommand command;
  std::ranges::copy(kRootPointerFile, command.file.begin());
  config_.add_file("etc/table-loader", bytes_of(command));
}

void Firmware::describe_boot(const FirmwareBoot& boot) {
  config_.add_item(FwCfg::kCpuCount, boot.hardware.cpu_count);
  config_.add_item(FwCfg::kMostCpus, boot.hardware.cpu_count);
  config_.add_item(FwCfg::kBootMenu, 0);
  config_.add_item(FwCfg::kTimerOverride, 1);
  constexpr std::uint64_t kVmxOnAndLocked = 5;
  config_.add_file("etc/msr_feature_control", bytes_of(kVmxOnAndLocked));
  config_.add_file("etc/sercon-port", bytes_of(kSerialPort));
  config_.add_file(kOptionRomFile, option_rom());
  config_.add_file("bootorder",
                   text_bytes(fmt::format("/pci@i0cf8/ide@{},1/drive@{}/disk@0\n/rom@{}", kPiixSlot,
                                          boot.boot_channel, kOptionRomFile)));
}

std::string Firmware::identity() const {
  return std::to_string(XXH3_64bits(rom_.bytes().data(), rom_.bytes().size()));
}

void Firmware::add_sections(Sections& sections) {
  sections.add_component("fw-cfg", config_);
}

}  // namespace emulator
