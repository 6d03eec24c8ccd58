#include "monitors/symbol_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>

#include "cpu-model/check.h"

namespace monitors {

std::string symbol_with_offset(std::string_view name, std::uint64_t offset) {
  return fmt::format("{}+{:#x}", name, offset);
}

void SymbolTable::append(std::string_view name, sva::Virtual address) {
  cpu::check(entries_.empty() || entries_.back().address <= address, "symbols come in order");
  entries_.push_back({.address = address,
                      .name_start = static_cast<std::uint32_t>(names_.size()),
                      .name_size = static_cast<std::uint32_t>(name.size())});
  names_.insert(names_.end(), name.begin(), name.end());
}

std::optional<sva::Virtual> SymbolTable::find(std::string_view name) const {
  for (const Entry& entry : entries_) {
    if (entry.name_size == name.size() && name_of(entry) == name) {
      return entry.address;
    }
  }
  return std::nullopt;
}

std::string SymbolTable::name_of(sva::Virtual address) const {
  const auto above = std::ranges::upper_bound(entries_, address, {}, &Entry::address);
  if (above == entries_.begin()) {
    return {};
  }
  const sva::Virtual start = std::prev(above)->address;
  const auto first_alias = std::ranges::lower_bound(entries_, start, {}, &Entry::address);
  return symbol_with_offset(name_of(*first_alias), address - start);
}

void SymbolTable::visit(sva::StateVisitor& visitor) {
  visitor.field("symbols", entries_);
  visitor.field("symbol names", names_);
}

std::string_view SymbolTable::name_of(const Entry& entry) const {
  return std::string_view(names_.data(), names_.size()).substr(entry.name_start, entry.name_size);
}

}  // namespace monitors
