#include "monitors/symbols/type_graph.h"

namespace monitors {
namespace {

constexpr std::size_t kMaxAnonymousMembers = 256;

}  // namespace

std::optional<std::uint64_t> TypeGraph::size_of(std::string_view structure) const {
  const auto type = composite_named(structure);
  return type ? size(*type) : std::nullopt;
}

std::optional<Field> TypeGraph::field(std::string_view structure, std::string_view path) const {
  std::uint64_t offset = 0;
  for (auto type = composite_named(structure); type;) {
    const std::size_t dot = path.find('.');
    const auto member = find_member(*type, path.substr(0, dot));
    if (!member) {
      break;
    }
    offset += member->offset;
    if (dot == std::string_view::npos) {
      const auto bytes = size(member->type);
      return bytes ? std::optional(Field{.offset = offset, .size = *bytes}) : std::nullopt;
    }
    path.remove_prefix(dot + 1);
    type = member->type;
  }
  return std::nullopt;
}

std::optional<TypeGraph::Member> TypeGraph::find_member(TypeId outermost,
                                                        std::string_view name) const {
  std::vector<Member> scopes = {{.name = {}, .offset = 0, .type = outermost}};
  for (std::size_t next = 0; next < scopes.size(); ++next) {
    const Member scope = scopes[next];
    for (Member member : members(scope.type)) {
      member.offset += scope.offset;
      if (!member.name.empty() && member.name == name) {
        return member;
      }
      if (member.name.empty() && scopes.size() < kMaxAnonymousMembers) {
        scopes.push_back(member);
      }
    }
  }
  return std::nullopt;
}

}  // namespace monitors
