#include "monitors/symbols/btf_types.h"

#include <bpf/btf.h>
#include <bpf/libbpf.h>

#include <climits>
#include <limits>

#include "monitors/symbols/type_graph.h"

namespace monitors {
namespace {

class BtfTypes final : public TypeGraph {
 public:
  explicit BtfTypes(btf* types) : types_(types, btf__free) {}

  std::optional<std::uint32_t> enumerator(std::string_view enumeration,
                                          std::string_view name) const override {
    if (const auto id = find(enumeration, btf_is_enum)) {
      const btf_type* type = type_of(*id);
      for (const auto& value : std::span(btf_enum(type), btf_vlen(type))) {
        if (text_at(value.name_off) == name) {
          return static_cast<std::uint32_t>(value.val);
        }
      }
    }
    return std::nullopt;
  }

 private:
  std::optional<TypeId> composite_named(std::string_view name) const override {
    return find(name, btf_is_composite);
  }

  std::vector<Member> members(TypeId id) const override {
    const btf_type* type = type_of(id);
    for (unsigned step = 0;
         step < kMaxNesting && type != nullptr && (btf_is_mod(type) || btf_is_typedef(type));
         ++step) {
      type = type_of(TypeId{type->type});
    }
    std::vector<Member> found;
    if (type == nullptr || !btf_is_composite(type)) {
      return found;
    }
    const std::span listed(btf_members(type), btf_vlen(type));
    for (std::uint32_t i = 0; i < listed.size(); ++i) {
      const std::uint32_t bits = btf_member_bit_offset(type, i);
      if (bits % CHAR_BIT == 0 && btf_member_bitfield_size(type, i) == 0) {
        found.push_back({.name = text_at(listed[i].name_off),
                         .offset = bits / CHAR_BIT,
                         .type = TypeId{listed[i].type}});
      }
    }
    return found;
  }

  std::optional<std::uint64_t> size(TypeId id) const override {
    const std::int64_t bytes = btf__resolve_size(types_.get(), static_cast<std::uint32_t>(id));
    return bytes < 0 ? std::nullopt : std::optional(static_cast<std::uint64_t>(bytes));
  }

  const btf_type* type_of(TypeId id) const {
    return btf__type_by_id(types_.get(), static_cast<std::uint32_t>(id));
  }

  std::string_view text_at(std::uint32_t offset) const {
    const char* text = btf__name_by_offset(types_.get(), offset);
    return text == nullptr ? "" : text;
  }

  std::optional<TypeId> find(std::string_view name, bool (*has_kind)(const btf_type*)) const {
    const std::uint32_t count = btf__type_cnt(types_.get());
    for (std::uint32_t id = 1; id < count; ++id) {
      const btf_type* type = type_of(TypeId{id});
      if (has_kind(type) && text_at(type->name_off) == name) {
        return TypeId{id};
      }
    }
    return std::nullopt;
  }

  std::unique_ptr<btf, void (*)(btf*)> types_;
};

}  // namespace

std::unique_ptr<Types> parse_btf(std::span<const std::byte> bytes) {
  if (bytes.empty() || bytes.size() > std::numeric_limits<std::uint32_t>::max()) {
    return nullptr;
  }
  libbpf_set_print(nullptr);  // or it complains on stderr
  btf* types = btf__new(bytes.data(), static_cast<std::uint32_t>(bytes.size()));
  return types == nullptr ? nullptr : std::make_unique<BtfTypes>(types);
}

}  // namespace monitors
