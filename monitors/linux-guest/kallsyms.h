// Finds Linux's own compressed symbol table in a copy of the kernel's image.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string_view>

#include "monitors/symbols/symbol_table.h"
#include "sva/policy.h"

namespace monitors::linux_guest {

// A symbol whose address is already known. It tells a right reading of the tables from a wrong one.
struct Anchor {
  std::string_view name;
  sva::Virtual address;
};

// `image` starts on a page boundary. Whatever it holds, the work is linear in its size.
std::optional<SymbolTable> find_kallsyms(std::span<const std::byte> image, const Anchor& anchor);

}  // namespace monitors::linux_guest
