// A kernel's symbols, by name and by address.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sva/policy.h"

namespace monitors {

// "name+0x12"
std::string symbol_with_offset(std::string_view name, std::uint64_t offset);

class SymbolTable {
 public:
  // In rising order of address. Of several with one name or one address, the first counts.
  void append(std::string_view name, sva::Virtual address);

  std::size_t size() const { return entries_.size(); }
  // Scans the table, so keep the answer.
  std::optional<sva::Virtual> find(std::string_view name) const;
  // Of the nearest symbol at or below the address; empty if there is none.
  std::string name_of(sva::Virtual address) const;

  void visit(sva::StateVisitor& visitor);

 private:
  struct Entry {
    sva::Virtual address;
    std::uint32_t name_start;
    std::uint32_t name_size;
  };

  std::string_view name_of(const Entry& entry) const;

  std::vector<Entry> entries_;
  std::vector<char> names_;
};

}  // namespace monitors
