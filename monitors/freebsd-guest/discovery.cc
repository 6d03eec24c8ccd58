// The kernel's first segment includes its ELF headers. After its last, the loader puts the symbol
// table and then the strings, each after its size and aligned to 8 bytes.
#include "monitors/freebsd-guest/discovery.h"

#include <elf.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "emulator/bytes.h"
#include "monitors/symbols/elf_symbols.h"

namespace monitors::freebsd_guest {
namespace {

constexpr sva::Virtual kKernelStart(0xffff'ffff'8020'0000);
constexpr unsigned kMaxSegments = 32;
constexpr std::uint64_t kWord = sizeof(std::uint64_t);

std::optional<sva::Virtual> end_of_segments(const AddressSpace& space) {
  const auto header = space.read<Elf64_Ehdr>(kKernelStart);
  if (!header || std::memcmp(header->e_ident, ELFMAG, SELFMAG) != 0 ||
      header->e_ident[EI_OSABI] != ELFOSABI_FREEBSD || header->e_phnum > kMaxSegments) {
    return std::nullopt;
  }
  std::uint64_t end = 0;
  for (unsigned i = 0; i < header->e_phnum; ++i) {
    const auto segment =
        space.read<Elf64_Phdr>(kKernelStart + header->e_phoff + (i * sizeof(Elf64_Phdr)));
    if (segment && segment->p_type == PT_LOAD) {
      end = std::max(end, segment->p_vaddr + segment->p_memsz);
    }
  }
  return sva::Virtual(emulator::round_up(end, kWord));
}

}  // namespace

std::optional<KernelFacts> discover(const AddressSpace& space, const sva::Instruction& write) {
  const auto end = end_of_segments(space);
  const auto size = end ? space.read<std::uint64_t>(*end) : std::nullopt;
  if (!size) {
    return std::nullopt;
  }
  const ElfSymbols table = {.entries = *end + kWord,
                            .count = static_cast<std::uint32_t>(*size / sizeof(Elf64_Sym)),
                            .strings = *end + kWord + *size + kWord};
  if (!table.is_plausible(space)) {
    return std::nullopt;
  }
  SymbolTable symbols(table.read_all(space));
  const sva::Virtual entry(write.target);
  if (symbols.find("Xfast_syscall") != entry && symbols.find("Xfast_syscall_pti") != entry) {
    return std::nullopt;
  }
  return KernelFacts{.symbols = std::move(symbols)};
}

}  // namespace monitors::freebsd_guest
