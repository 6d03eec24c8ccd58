// A kernel's types, from BTF. libbpf checks the framing; every reference inside is checked here.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

struct btf;

namespace monitors {

struct Field {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
};

// Each question scans the types, so keep the answer.
class BtfTypes {
 public:
  static std::optional<BtfTypes> parse(std::span<const std::byte> bytes);

  std::optional<std::uint64_t> size_of(std::string_view structure) const;
  // `path` is "a" or "a.b.c", and sees through anonymous members. Bit-fields have no answer.
  std::optional<Field> field(std::string_view structure, std::string_view path) const;
  std::optional<std::uint32_t> enumerator(std::string_view enumeration,
                                          std::string_view name) const;
  std::optional<unsigned> parameter_index(std::string_view function, std::string_view name) const;

 private:
  explicit BtfTypes(btf* types);

  std::unique_ptr<btf, void (*)(btf*)> types_;
};

}  // namespace monitors
