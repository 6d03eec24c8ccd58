#include "monitors/btf_types.h"

#include <bpf/btf.h>
#include <bpf/libbpf.h>

#include <climits>
#include <limits>
#include <vector>

namespace monitors {
namespace {

// Real types stay far below these; cyclic ones would never end.
constexpr unsigned kMaxQualifiers = 32;
constexpr unsigned kMaxAnonymousMembers = 256;

struct Member {
  std::uint64_t offset;
  std::uint32_t type;
};

bool is_named(const btf* types, std::uint32_t name_offset, std::string_view name) {
  const char* text = btf__name_by_offset(types, name_offset);
  return text != nullptr && text == name;
}

const btf_type* find_type(const btf* types, std::string_view name,
                          bool (*has_kind)(const btf_type*)) {
  const std::uint32_t count = btf__type_cnt(types);
  for (std::uint32_t id = 1; id < count; ++id) {
    const btf_type* type = btf__type_by_id(types, id);
    if (has_kind(type) && is_named(types, type->name_off, name)) {
      return type;
    }
  }
  return nullptr;
}

// The structure or union behind any typedefs and qualifiers, or null.
const btf_type* as_composite(const btf* types, std::uint32_t id) {
  for (unsigned step = 0; step < kMaxQualifiers; ++step) {
    const btf_type* type = btf__type_by_id(types, id);
    if (type == nullptr || btf_is_composite(type)) {
      return type;
    }
    if (!btf_is_mod(type) && !btf_is_typedef(type)) {
      break;
    }
    id = type->type;
  }
  return nullptr;
}

std::optional<Member> find_member(const btf* types, const btf_type* outermost,
                                  std::string_view name) {
  struct Scope {
    const btf_type* type;
    std::uint64_t offset;
  };
  std::vector<Scope> scopes = {{.type = outermost, .offset = 0}};
  for (std::size_t next = 0; next < scopes.size(); ++next) {
    const Scope scope = scopes[next];
    const std::span members(btf_members(scope.type), btf_vlen(scope.type));
    for (std::uint32_t i = 0; i < members.size(); ++i) {
      const std::uint32_t bits = btf_member_bit_offset(scope.type, i);
      if (bits % CHAR_BIT != 0 || btf_member_bitfield_size(scope.type, i) != 0) {
        continue;
      }
      const std::uint64_t offset = scope.offset + (bits / CHAR_BIT);
      if (members[i].name_off != 0) {
        if (is_named(types, members[i].name_off, name)) {
          return Member{.offset = offset, .type = members[i].type};
        }
      } else if (const btf_type* inner = as_composite(types, members[i].type);
                 inner != nullptr && scopes.size() < kMaxAnonymousMembers) {
        scopes.push_back({.type = inner, .offset = offset});
      }
    }
  }
  return std::nullopt;
}

}  // namespace

BtfTypes::BtfTypes(btf* types) : types_(types, btf__free) {}

std::optional<BtfTypes> BtfTypes::parse(std::span<const std::byte> bytes) {
  if (bytes.empty() || bytes.size() > std::numeric_limits<std::uint32_t>::max()) {
    return std::nullopt;
  }
  libbpf_set_print(nullptr);  // or it complains on stderr
  btf* types = btf__new(bytes.data(), static_cast<std::uint32_t>(bytes.size()));
  if (types == nullptr) {
    return std::nullopt;
  }
  return BtfTypes(types);
}

std::optional<std::uint64_t> BtfTypes::size_of(std::string_view structure) const {
  const btf_type* type = find_type(types_.get(), structure, btf_is_composite);
  if (type == nullptr) {
    return std::nullopt;
  }
  return type->size;
}

std::optional<Field> BtfTypes::field(std::string_view structure, std::string_view path) const {
  std::uint64_t offset = 0;
  const btf_type* type = find_type(types_.get(), structure, btf_is_composite);
  while (type != nullptr) {
    const std::size_t dot = path.find('.');
    const auto member = find_member(types_.get(), type, path.substr(0, dot));
    if (!member) {
      break;
    }
    offset += member->offset;
    if (dot == std::string_view::npos) {
      const std::int64_t size = btf__resolve_size(types_.get(), member->type);
      if (size < 0) {
        break;
      }
      return Field{.offset = offset, .size = static_cast<std::uint64_t>(size)};
    }
    path.remove_prefix(dot + 1);
    type = as_composite(types_.get(), member->type);
  }
  return std::nullopt;
}

std::optional<std::uint32_t> BtfTypes::enumerator(std::string_view enumeration,
                                                  std::string_view name) const {
  if (const btf_type* type = find_type(types_.get(), enumeration, btf_is_enum)) {
    for (const auto& value : std::span(btf_enum(type), btf_vlen(type))) {
      if (is_named(types_.get(), value.name_off, name)) {
        return static_cast<std::uint32_t>(value.val);
      }
    }
  }
  return std::nullopt;
}

std::optional<unsigned> BtfTypes::parameter_index(std::string_view function,
                                                  std::string_view name) const {
  const btf_type* type = find_type(types_.get(), function, btf_is_func);
  const btf_type* prototype = type != nullptr ? btf__type_by_id(types_.get(), type->type) : nullptr;
  if (prototype != nullptr && btf_is_func_proto(prototype)) {
    const std::span parameters(btf_params(prototype), btf_vlen(prototype));
    for (unsigned i = 0; i < parameters.size(); ++i) {
      if (is_named(types_.get(), parameters[i].name_off, name)) {
        return i;
      }
    }
  }
  return std::nullopt;
}

}  // namespace monitors
