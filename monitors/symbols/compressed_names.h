// Finds the compressed table of symbol names that Linux and Xen build into themselves. Each keeps
// the addresses beside it in a way of its own.
#pragma once

#include <cstddef>
#include <functional>
#include <optional>
#include <span>
#include <vector>

#include "monitors/symbols/symbol_table.h"

namespace monitors {

struct CompressedNames {
  // Where the tables lie in the image.
  std::size_t start;
  std::size_t end;
  std::vector<Symbol> symbols;  // without their addresses
};

// Gives nothing if these are not the names that it looks for.
using AddressReader = std::function<std::optional<SymbolTable>(const CompressedNames&)>;

// `image` starts on a page boundary. Whatever it holds, the work is linear in its size.
std::optional<SymbolTable> find_compressed_names(std::span<const std::byte> image,
                                                 std::size_t alignment,
                                                 const AddressReader& read_addresses);

}  // namespace monitors
