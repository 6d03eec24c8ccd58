// Answers the questions of Types for any format that can list a structure's members. The formats
// are hostile: types may be cyclic, and references may lead nowhere.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "monitors/symbols/types.h"

namespace monitors {

class TypeGraph : public Types {
 public:
  std::optional<std::uint64_t> size_of(std::string_view structure) const final;
  std::optional<Field> field(std::string_view structure, std::string_view path) const final;

 protected:
  enum class TypeId : std::uint64_t {};
  struct Member {
    std::string_view name;  // empty if anonymous
    std::uint64_t offset;
    TypeId type;
  };

  // Real types stay far below this many typedefs, qualifiers or array dimensions in a row.
  static constexpr unsigned kMaxNesting = 32;

  // A structure or a union.
  virtual std::optional<TypeId> composite_named(std::string_view name) const = 0;
  // Of the composite behind any typedefs and qualifiers, without bit-fields. Empty for other types.
  virtual std::vector<Member> members(TypeId type) const = 0;
  virtual std::optional<std::uint64_t> size(TypeId type) const = 0;

 private:
  std::optional<Member> find_member(TypeId outermost, std::string_view name) const;
};

}  // namespace monitors
