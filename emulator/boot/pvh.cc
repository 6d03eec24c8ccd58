#include "emulator/boot/pvh.h"

#include <cstdint>

#include "emulator/boot/elf_kernel.h"

namespace emulator {
namespace {

constexpr std::uint32_t kEntryNote = 18;  // XEN_ELFNOTE_PHYS32_ENTRY

struct StartInformation {
  std::uint32_t magic = 0x336ec578;
  std::uint32_t version = 1;
  std::uint32_t flags = 0;
  std::uint32_t module_count = 0;
  std::uint64_t modules = 0;
  std::uint64_t command_line = 0;
  std::uint64_t acpi_root = kAcpiTablesAddress.value();
  std::uint64_t map = kMemoryMapAddress.value();
  std::uint32_t map_entries = 0;
  std::uint32_t reserved = 0;
};

struct Module {
  std::uint64_t address, size, command_line, reserved;
};

}  // namespace

cpu::EntryState load_pvh(BootMemory& memory) {
  const ElfKernel elf(memory.kernel());
  const auto entry = read_at<std::uint32_t>(elf.note("Xen", kEntryNote).value_or(ByteView()), 0);
  if (!entry) {
    memory.kernel().refuse("is an ELF file with neither a PVH entry note nor a Multiboot header");
  }
  cpu::EntryState state{.entry = cpu::Physical(*entry)};
  elf.load(memory, state.entry);

  StartInformation information;
  information.command_line = memory.put_command_line(kLongestCommandLine).value();
  for (const auto& [contents, arguments] : memory.put_modules()) {
    const Module module = {contents.first.value(), contents.size, arguments.value(), 0};
    memory.put(kModuleListAddress + information.module_count++ * sizeof module, bytes_of(module));
    information.modules = kModuleListAddress.value();
  }
  Bytes map;
  for (const MemoryMapEntry& range : memory.map()) {
    append(map, bytes_of(range));
    append(map, bytes_of(std::uint32_t{0}));
    ++information.map_entries;
  }
  memory.put(kMemoryMapAddress, map);
  memory.put(kBootInfoAddress, bytes_of(information));

  state.general[cpu::kRbx] = kBootInfoAddress.value();
  return state;
}

}  // namespace emulator
