// A kernel's or a module's symbols, by name and by address.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sva/policy.h"

namespace monitors {

struct Symbol {
  std::string name;
  sva::Virtual address;
  std::uint64_t size = 0;  // 0 if unknown
  bool is_code = false;
};

// "name+0x12"
std::string symbol_with_offset(std::string_view name, std::uint64_t offset);

class SymbolTable {
 public:
  SymbolTable() = default;
  // In any order. Of several with one name the lowest counts, and with one address the first that
  // has a size: a function rather than a label.
  explicit SymbolTable(const std::vector<Symbol>& symbols);

  std::size_t size() const { return entries_.size(); }
  // In rising order of address.
  Symbol at(std::size_t index) const;
  std::vector<Symbol> all() const;

  // These two scan the table, so keep the answer.
  std::optional<Symbol> lookup(std::string_view name) const;
  std::optional<sva::Virtual> find(std::string_view name) const;
  // The nearest symbol at or below the address.
  std::optional<Symbol> around(sva::Virtual address) const;
  // Of that symbol; empty if there is none.
  std::string name_of(sva::Virtual address) const;

  void visit(sva::StateVisitor& visitor);

 private:
  struct Entry {
    sva::Virtual address;
    std::uint32_t size;
    std::uint32_t is_code;
    std::uint32_t name_start;
    std::uint32_t name_size;
  };

  std::string_view name_of(const Entry& entry) const;
  Symbol symbol_of(const Entry& entry) const;

  std::vector<Entry> entries_;
  std::vector<char> names_;
};

}  // namespace monitors
