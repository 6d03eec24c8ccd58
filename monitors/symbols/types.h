// A kernel's structures, whichever format describes them.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

namespace monitors {

struct Field {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;

  bool operator==(const Field&) const = default;
};

// Each question may scan the types, so keep the answer.
class Types {
 public:
  virtual ~Types() = default;

  virtual std::optional<std::uint64_t> size_of(std::string_view structure) const = 0;
  // `path` is "a" or "a.b.c", and sees through anonymous members. Bit-fields have no answer.
  virtual std::optional<Field> field(std::string_view structure, std::string_view path) const = 0;
  virtual std::optional<std::uint32_t> enumerator(std::string_view enumeration,
                                                  std::string_view name) const = 0;
};

}  // namespace monitors
