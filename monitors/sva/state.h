// Lists flags, texts, optional values and containers for a StateVisitor.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "sva/policy.h"

namespace sva {

inline void visit_flag(StateVisitor& visitor, std::string_view name, bool& flag) {
  auto number = static_cast<std::uint8_t>(flag);
  visitor.field(name, number);
  flag = number != 0;
}

inline void visit_value(StateVisitor& visitor, std::string_view name, std::string& text) {
  std::uint64_t size = text.size();
  visitor.field(name, size);
  text.resize(size);
  visitor.bytes(name, std::as_writable_bytes(std::span(text)));
}

// Of something with a `visit`, or else of plain bytes.
template <typename T>
void visit_value(StateVisitor& visitor, std::string_view name, T& value) {
  if constexpr (requires { value.visit(visitor); }) {
    value.visit(visitor);
  } else {
    visitor.field(name, value);
  }
}

template <typename T>
void visit_optional(StateVisitor& visitor, std::string_view name, std::optional<T>& value) {
  bool is_there = value.has_value();
  visit_flag(visitor, name, is_there);
  if (!is_there) {
    value.reset();
    return;
  }
  if (!value) value.emplace();
  visit_value(visitor, name, *value);
}

template <typename T>
void visit_each(StateVisitor& visitor, std::string_view name, std::vector<T>& values) {
  std::uint64_t count = values.size();
  visitor.field(name, count);
  if (visitor.loading()) values.clear();
  for (std::uint64_t index = 0; index < count; ++index) {
    visit_value(visitor, name, visitor.loading() ? values.emplace_back() : values[index]);
  }
}

template <typename Map>
void visit_map(StateVisitor& visitor, std::string_view name, Map& map) {
  std::uint64_t count = map.size();
  visitor.field(name, count);
  typename Map::key_type key = {};
  if (visitor.loading()) {
    for (map.clear(); count > 0; --count) {
      visitor.field(name, key);
      visit_value(visitor, name, map[key]);
    }
    return;
  }
  for (auto& [own_key, value] : map) {
    key = own_key;
    visitor.field(name, key);
    visit_value(visitor, name, value);
  }
}

}  // namespace sva
