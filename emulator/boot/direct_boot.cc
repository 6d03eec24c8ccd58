#include "emulator/boot/direct_boot.h"

#include <fmt/core.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>

#include "emulator/boot/acpi_tables.h"
#include "emulator/boot/boot_memory.h"
#include "emulator/boot/elf_kernel.h"
#include "emulator/boot/linux.h"
#include "emulator/boot/multiboot.h"
#include "emulator/boot/pvh.h"
#include "emulator/devices/wiring.h"
#include "emulator/input_error.h"

namespace emulator {
namespace {

// Flat 32-bit code at selector 0x10, and flat data at 0x18.
constexpr std::array<std::uint64_t, 4> kGdt = {0, 0, 0x00cf9b000000ffff, 0x00cf93000000ffff};

BootImages read_images(const DirectBoot& boot, std::uint64_t memory_bytes) {
  if (boot.kernel.empty()) {
    throw InputError("no kernel was named");
  }
  BootImages images{ImageFile("kernel", boot.kernel, memory_bytes), std::nullopt,
                    boot.command_line};
  images.kernel.unwrap_gzip(memory_bytes);
  if (boot.modules.size() > kMostModules) {
    throw InputError(fmt::format("a kernel takes at most {} modules", kMostModules));
  }
  for (const BootModule& module : boot.modules) {
    images.modules.push_back({ImageFile("module", module.file, memory_bytes), module.arguments});
  }
  if (!boot.initrd.empty()) {
    images.initrd.emplace("initrd", boot.initrd, memory_bytes);
  }
  return images;
}

// A kernel whose main console, the last that is named, lies elsewhere is spared the screen.
bool uses_screen(std::string_view command_line) {
  constexpr std::string_view kKey = "console=";
  const std::size_t last = command_line.rfind(kKey);
  if (last == std::string_view::npos) {
    return true;
  }
  const std::string_view name = command_line.substr(last + kKey.size());
  return name.starts_with("vga") ||
         (name.starts_with("tty") && name.find_first_of("0123456789") == 3);
}

cpu::EntryState load_by_format(BootMemory& memory, bool has_screen) {
  const ByteView file = memory.kernel().bytes();
  if (!ElfKernel::is_elf(file) && is_linux_image(file)) {
    if (memory.has_modules()) {
      memory.kernel().refuse("is a Linux bzImage, which takes an initrd but no modules");
    }
    return load_linux(memory, has_screen);
  }
  if (is_multiboot_image(file)) {
    return load_multiboot(memory);
  }
  if (ElfKernel::is_elf(file)) {
    return load_pvh(memory);
  }
  memory.kernel().refuse("is not a Linux bzImage, a PVH ELF or a Multiboot kernel");
}

void put_bios_data(BootMemory& memory) {
  const auto put_word = [&](std::uint64_t address, std::uint16_t value) {
    memory.put(cpu::Physical(address), bytes_of(value));
  };
  put_word(0x400, kSerialPort);
  put_word(0x40e, kExtendedBiosDataAddress.value() >> 4);
  put_word(0x413, kExtendedBiosDataAddress.value() >> 10);

  // A kernel that reboots by jumping to the BIOS gets a reset.
  // clang-format off
  static constexpr std::array<std::uint8_t, 7> kResetCode = {
      0xba, kResetControlPort & 0xff, kResetControlPort >> 8,  // mov dx, port
      0xb0, kHardResetCommand,                                 // mov al, command
      0xee,                                                    // out dx, al
      0xf4,                                                    // hlt
  };
  // clang-format on
  memory.put(cpu::Physical(0xffff0), bytes_of(kResetCode));
}

}  // namespace

cpu::EntryState load_kernel(const DirectBoot& boot, MemoryGate& memory) {
  const BootImages images = read_images(boot, memory.ram().ranges().front().size);
  BootMemory boot_memory(memory, images);
  const bool on_screen = uses_screen(boot.command_line);
  cpu::EntryState state = load_by_format(boot_memory, on_screen);

  put_bios_data(boot_memory);
  boot_memory.put(kAcpiTablesAddress, build_acpi_tables(kAcpiTablesAddress,
                                                        {boot.cpu_count, boot.card_count, on_screen,
                                                         on_screen, boot.has_iommu},
                                                        boot_memory.low_end()));
  boot_memory.put(kBootGdtAddress, bytes_of(kGdt));
  state.gdt = kBootGdtAddress;
  state.gdt_limit = sizeof kGdt - 1;
  return state;
}

}  // namespace emulator
