#include "monitors/symbols/symbol_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>
#include <tuple>

namespace monitors {

std::string symbol_with_offset(std::string_view name, std::uint64_t offset) {
  return fmt::format("{}+{:#x}", name, offset);
}

SymbolTable::SymbolTable(const std::vector<Symbol>& symbols) {
  entries_.reserve(symbols.size());
  for (const Symbol& symbol : symbols) {
    entries_.push_back({.address = symbol.address,
                        .size = static_cast<std::uint32_t>(symbol.size),
                        .is_code = symbol.is_code ? 1U : 0U,
                        .name_start = static_cast<std::uint32_t>(names_.size()),
                        .name_size = static_cast<std::uint32_t>(symbol.name.size())});
    names_.insert(names_.end(), symbol.name.begin(), symbol.name.end());
  }
  std::ranges::sort(entries_, {}, [](const Entry& entry) {
    return std::tuple(entry.address, entry.size == 0, entry.name_start);
  });
}

Symbol SymbolTable::at(std::size_t index) const {
  return symbol_of(entries_.at(index));
}

std::vector<Symbol> SymbolTable::all() const {
  std::vector<Symbol> symbols;
  symbols.reserve(entries_.size());
  for (const Entry& entry : entries_) {
    symbols.push_back(symbol_of(entry));
  }
  return symbols;
}

std::optional<Symbol> SymbolTable::lookup(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.name_size == name.size() && name_of(entry) == name) {
      return symbol_of(entry);
    }
  }
  return std::nullopt;
}

std::optional<sva::Virtual> SymbolTable::find(std::string_view name) const {
  const auto symbol = lookup(name);
  return symbol ? std::optional(symbol->address) : std::nullopt;
}

std::optional<Symbol> SymbolTable::around(sva::Virtual address) const {
  const auto above = std::ranges::upper_bound(entries_, address, {}, &Entry::address);
  if (above == entries_.begin()) {
    return std::nullopt;
  }
  return symbol_of(
      *std::ranges::lower_bound(entries_, std::prev(above)->address, {}, &Entry::address));
}

std::string SymbolTable::name_of(sva::Virtual address) const {
  const auto symbol = around(address);
  return symbol ? symbol_with_offset(symbol->name, address - symbol->address) : "";
}

void SymbolTable::visit(sva::StateVisitor& visitor) {
  visitor.field("symbols", entries_);
  visitor.field("symbol names", names_);
}

std::string_view SymbolTable::name_of(const Entry& entry) const {
  return std::string_view(names_.data(), names_.size()).substr(entry.name_start, entry.name_size);
}

Symbol SymbolTable::symbol_of(const Entry& entry) const {
  return {.name = std::string(name_of(entry)),
          .address = entry.address,
          .size = entry.size,
          .is_code = entry.is_code != 0};
}

}  // namespace monitors
