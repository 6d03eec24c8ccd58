#include "tests/monitors/loaded_kernel.h"

#include <elf.h>

#include <algorithm>

#include "emulator/boot/image_file.h"
#include "emulator/bytes.h"

namespace monitors {
namespace {

constexpr sva::Virtual kStart(0xffff'ffff'8020'0000);
constexpr sva::Physical kPhysicalStart(0x40'0000);
constexpr std::uint64_t kMappedSize = 0x2'0000;

}  // namespace

std::filesystem::path fixture(std::string_view name) {
  return std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path() /
         "monitors/fixtures" / name;
}

LoadedKernel::LoadedKernel(std::string_view name, MonitorOptions options, Loading loading)
    : file_(fixture(name)), loading_(loading) {
  auto owned = std::make_unique<FakeHardware>();
  hardware = owned.get();
  root = hardware->new_table();
  for (std::uint64_t offset = 0; offset < kMappedSize; offset += sva::kPageSize) {
    hardware->map(root, kStart + loading.slide + offset, kPhysicalStart + offset);
  }
  hardware->cpu().cr3 = root.value();

  const emulator::ImageFile image("kernel", fixture(name), FakeHardware::kRamSize);
  const emulator::ByteView bytes = image.bytes();
  const auto copy = [this](std::uint64_t address, emulator::ByteView data) {
    hardware->memory().poke(cpu::Physical((kPhysicalStart + (address - kStart.value())).value()),
                            data);
  };
  const auto header = emulator::read_at<Elf64_Ehdr>(bytes, 0).value();
  std::uint64_t end = 0;
  for (unsigned i = 0; i < header.e_phnum; ++i) {
    const auto segment =
        emulator::read_at<Elf64_Phdr>(bytes, header.e_phoff + (i * sizeof(Elf64_Phdr))).value();
    if (segment.p_type == PT_LOAD) {
      copy(segment.p_vaddr, bytes.subspan(segment.p_offset, segment.p_filesz));
      end = std::max(end, segment.p_vaddr + segment.p_memsz);
    }
  }
  const auto section = [&](unsigned i) {
    return emulator::read_at<Elf64_Shdr>(bytes, header.e_shoff + (i * sizeof(Elf64_Shdr))).value();
  };
  for (unsigned i = 0; i < header.e_shnum && loading.with_symbols; ++i) {
    if (section(i).sh_type != SHT_SYMTAB) {
      continue;
    }
    for (const Elf64_Shdr& table : {section(i), section(section(i).sh_link)}) {
      end = emulator::round_up(end, sizeof table.sh_size);
      copy(end, emulator::bytes_of(table.sh_size));
      copy(end + sizeof table.sh_size, bytes.subspan(table.sh_offset, table.sh_size));
      end += sizeof table.sh_size + table.sh_size;
    }
  }
  monitor.emplace(std::move(owned), std::move(options), sink);
}

sva::Virtual LoadedKernel::at(std::string_view symbol) const {
  return file_.symbols().find(symbol).value() + loading_.slide;
}

sva::Physical LoadedKernel::frame(sva::Virtual address) const {
  return kPhysicalStart + (address - kStart - loading_.slide);
}

void LoadedKernel::set_system_call_entry(std::string_view symbol) {
  hardware->execute(at(symbol), cpu::InstructionClass::kMsrWrite, 0xc000'0082, at(symbol).value());
}

}  // namespace monitors
