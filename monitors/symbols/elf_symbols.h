// ELF symbol tables that a guest keeps in its memory, with their final addresses. They are hostile:
// the guest can falsify a name, but cannot make a search run long.
#pragma once

#include <elf.h>

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "monitors/address_space.h"
#include "monitors/symbols/symbol_table.h"

namespace monitors {

// Not undefined, and not the name of a file or a section.
bool names_a_place(const Elf64_Sym& entry);
Symbol symbol_from(const Elf64_Sym& entry, std::string name);

// Linux's mod_kallsyms and FreeBSD's elf_file both hold these three words, in this order.
struct ElfSymbols {
  sva::Virtual entries;
  std::uint32_t count = 0;
  std::uint32_t padding = 0;
  sva::Virtual strings;

  // Whether there seems to be such a table: for finding one in a structure of unknown layout.
  bool is_plausible(const AddressSpace& space) const;
  std::vector<Symbol> read_all(const AddressSpace& space) const;
  // The nearest at or below the address, among those within `region`.
  std::optional<Symbol> around(const AddressSpace& space, sva::VirtualRange region,
                               sva::Virtual address) const;
};

}  // namespace monitors
