#include "monitors/control-flow/function_table.h"

#include <algorithm>
#include <iterator>
#include <unordered_map>

namespace monitors {

FunctionTable::FunctionTable(sva::VirtualRange bytes, const std::vector<Symbol>& symbols,
                             const std::function<Naming(const Symbol&)>& naming_of)
    : bytes_(bytes) {
  std::vector<const Symbol*> inside;
  for (const Symbol& symbol : symbols) {
    const sva::VirtualRange own = {.first = symbol.address, .size = symbol.size};
    if (symbol.is_code && (bytes.contains(own.first) || own.contains(bytes.first))) {
      inside.push_back(&symbol);
    }
  }
  std::ranges::sort(inside, {}, &Symbol::address);

  // One piece for each address, however many names it has.
  std::unordered_map<std::string_view, std::size_t> first_with_name;
  std::vector<std::pair<std::size_t, std::string_view>> parts;
  for (const Symbol* symbol : inside) {
    if (pieces_.empty() || pieces_.back().first != symbol->address) {
      pieces_.push_back({symbol->address, symbol->address, Role::kPlain, 1});
    }
    Piece& piece = pieces_.back();
    const Naming naming = naming_of(*symbol);
    piece.role = std::max(piece.role, naming.role);
    piece.is_entry &= naming.is_entry ? 1U : 0U;
    if (naming.function == symbol->name) {
      const auto namesake = first_with_name.try_emplace(symbol->name, pieces_.size() - 1).first;
      piece.function = std::min(piece.function, pieces_[namesake->second].function);
    } else {
      parts.emplace_back(pieces_.size() - 1, naming.function);
    }
  }
  for (const auto& [index, name] : parts) {
    if (const auto whole = first_with_name.find(name); whole != first_with_name.end()) {
      pieces_[index].function = pieces_[whole->second].function;
    }
  }
}

const Piece* FunctionTable::piece_at(sva::Virtual address) const {
  if (!bytes_.contains(address)) {
    return nullptr;
  }
  const auto above = std::ranges::upper_bound(pieces_, address, {}, &Piece::first);
  return above == pieces_.begin() ? nullptr : &*std::prev(above);
}

void FunctionTable::visit(sva::StateVisitor& visitor) {
  visitor.field("bytes", bytes_);
  visitor.field("pieces", pieces_);
}

}  // namespace monitors
