#include "monitors/symbols/dwarf_types.h"

#include <dwarf.h>
#include <elfutils/libdw.h>

#include <unordered_map>

#include "monitors/symbols/type_graph.h"

namespace monitors {
namespace {

std::string_view name_of(Dwarf_Die& entry) {
  const char* name = dwarf_diename(&entry);
  return name == nullptr ? "" : name;
}

std::optional<std::uint64_t> number(Dwarf_Die& entry, unsigned attribute) {
  Dwarf_Attribute found;
  Dwarf_Word value = 0;
  if (dwarf_formudata(dwarf_attr(&entry, attribute, &found), &value) != 0) {
    return std::nullopt;
  }
  return value;
}

std::vector<Dwarf_Die> children(Dwarf_Die& parent) {
  std::vector<Dwarf_Die> found;
  Dwarf_Die child;
  for (int end = dwarf_child(&parent, &child); end == 0; end = dwarf_siblingof(&child, &child)) {
    found.push_back(child);
  }
  return found;
}

bool is_composite(Dwarf_Die& entry) {
  return dwarf_tag(&entry) == DW_TAG_structure_type || dwarf_tag(&entry) == DW_TAG_union_type;
}

class DwarfTypes final : public TypeGraph {
 public:
  explicit DwarfTypes(Dwarf* dwarf) : dwarf_(dwarf) {}

  std::optional<std::uint32_t> enumerator(std::string_view enumeration,
                                          std::string_view name) const override {
    const auto id = find(enumerations_, enumeration);
    auto type = id ? entry_of(*id) : std::nullopt;
    for (Dwarf_Die& entry : type ? children(*type) : std::vector<Dwarf_Die>()) {
      if (const auto value = number(entry, DW_AT_const_value); value && name_of(entry) == name) {
        return static_cast<std::uint32_t>(*value);
      }
    }
    return std::nullopt;
  }

 private:
  using Index = std::unordered_map<std::string_view, TypeId>;

  std::optional<TypeId> composite_named(std::string_view name) const override {
    return find(composites_, name);
  }

  std::vector<Member> members(TypeId id) const override {
    std::vector<Member> found;
    auto type = entry_of(id);
    if (!type || dwarf_peel_type(&*type, &*type) != 0 || !is_composite(*type)) {
      return found;
    }
    for (Dwarf_Die& member : children(*type)) {
      Dwarf_Attribute attribute;
      Dwarf_Die member_type;
      if (dwarf_tag(&member) == DW_TAG_member && dwarf_hasattr(&member, DW_AT_bit_size) == 0 &&
          dwarf_formref_die(dwarf_attr(&member, DW_AT_type, &attribute), &member_type) != nullptr) {
        // The members of a union have no location.
        found.push_back({.name = name_of(member),
                         .offset = number(member, DW_AT_data_member_location).value_or(0),
                         .type = TypeId{dwarf_dieoffset(&member_type)}});
      }
    }
    return found;
  }

  std::optional<std::uint64_t> size(TypeId id) const override {
    auto type = entry_of(id);
    Dwarf_Word bytes = 0;
    if (!type || dwarf_aggregate_size(&*type, &bytes) != 0) {
      return std::nullopt;
    }
    return bytes;
  }

  std::optional<Dwarf_Die> entry_of(TypeId id) const {
    Dwarf_Die entry;
    if (dwarf_offdie(dwarf_, static_cast<Dwarf_Off>(id), &entry) == nullptr) {
      return std::nullopt;
    }
    return entry;
  }

  std::optional<TypeId> find(const Index& index, std::string_view name) const {
    while (!index.contains(name)) {
      if (!index_next_unit()) {
        return std::nullopt;
      }
    }
    return index.at(name);
  }

  bool index_next_unit() const {
    Dwarf_CU* next = nullptr;
    Dwarf_Die unit;
    if (dwarf_get_units(dwarf_, last_unit_, &next, nullptr, nullptr, &unit, nullptr) != 0) {
      return false;
    }
    last_unit_ = next;
    for (Dwarf_Die& entry : children(unit)) {
      const bool is_enumeration = dwarf_tag(&entry) == DW_TAG_enumeration_type;
      if ((is_enumeration || is_composite(entry)) &&
          dwarf_hasattr(&entry, DW_AT_declaration) == 0) {
        (is_enumeration ? enumerations_ : composites_)
            .emplace(name_of(entry), TypeId{dwarf_dieoffset(&entry)});
      }
    }
    return true;
  }

  Dwarf* dwarf_;
  mutable Dwarf_CU* last_unit_ = nullptr;
  mutable Index composites_;
  mutable Index enumerations_;
};

}  // namespace

std::unique_ptr<Types> types_of(Dwarf* dwarf) {
  return std::make_unique<DwarfTypes>(dwarf);
}

}  // namespace monitors
