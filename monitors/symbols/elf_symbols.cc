#include "monitors/symbols/elf_symbols.h"

#include <algorithm>
#include <array>
#include <utility>

namespace monitors {
namespace {

constexpr std::uint32_t kMaxSymbols = 1U << 18;
constexpr std::size_t kMaxName = 128;

std::vector<Elf64_Sym> read_entries(const AddressSpace& space, const ElfSymbols& table) {
  std::vector<Elf64_Sym> entries(std::min(table.count, kMaxSymbols));
  if (!space.read(table.entries, std::as_writable_bytes(std::span(entries)))) {
    return {};
  }
  std::erase_if(entries, [](const Elf64_Sym& entry) { return !names_a_place(entry); });
  return entries;
}

std::optional<Symbol> read_symbol(const AddressSpace& space, const ElfSymbols& table,
                                  const Elf64_Sym& entry) {
  auto name = space.read_text(table.strings + entry.st_name, kMaxName);
  return name ? std::optional(symbol_from(entry, std::move(*name))) : std::nullopt;
}

}  // namespace

bool names_a_place(const Elf64_Sym& entry) {
  const unsigned type = ELF64_ST_TYPE(entry.st_info);
  return entry.st_name != 0 && entry.st_shndx != SHN_UNDEF && type != STT_FILE &&
         type != STT_SECTION;
}

Symbol symbol_from(const Elf64_Sym& entry, std::string name) {
  const unsigned type = ELF64_ST_TYPE(entry.st_info);
  return {.name = std::move(name),
          .address = sva::Virtual(entry.st_value),
          .size = entry.st_size,
          .is_code = type == STT_FUNC || type == STT_GNU_IFUNC};
}

// Every such table starts with an entry of zeros, and its strings with an empty one.
bool ElfSymbols::is_plausible(const AddressSpace& space) const {
  using RawEntry = std::array<std::uint64_t, sizeof(Elf64_Sym) / sizeof(std::uint64_t)>;
  if (!in_upper_half(entries) || !in_upper_half(strings) || count < 2 || count > kMaxSymbols) {
    return false;
  }
  const auto first = space.read<RawEntry>(entries);
  const auto last = space.read<RawEntry>(entries + ((count - 1) * sizeof(Elf64_Sym)));
  return first == RawEntry{} && last && last != RawEntry{} && space.read<char>(strings) == '\0';
}

std::vector<Symbol> ElfSymbols::read_all(const AddressSpace& space) const {
  std::vector<Symbol> symbols;
  for (const Elf64_Sym& entry : read_entries(space, *this)) {
    if (auto symbol = read_symbol(space, *this, entry)) {
      symbols.push_back(std::move(*symbol));
    }
  }

  return symbols;
}

std::optional<Symbol> ElfSymbols::around(const AddressSpace& space, sva::VirtualRange region,
                                         sva::Virtual address) const {
  std::optional<Elf64_Sym> nearest;
  const auto rank = [](const Elf64_Sym& entry) {
    return std::pair(entry.st_value, entry.st_size != 0);
  };
  for (const Elf64_Sym& entry : read_entries(space, *this)) {
    const sva::Virtual start(entry.st_value);
    if (region.contains(start) && start <= address && (!nearest || rank(entry) > rank(*nearest))) {
      nearest = entry;
    }
  }
  return nearest ? read_symbol(space, *this, *nearest) : std::nullopt;
}

}  // namespace monitors
