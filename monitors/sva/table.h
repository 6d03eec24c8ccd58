// Part of sva/policy.h: a policy's own tables in the log.
#pragma once

#include <concepts>
#include <cstdint>
#include <initializer_list>
#include <optional>
#include <string>
#include <string_view>
#include <variant>

#include "sva/events.h"

namespace sva {

// An integer, an address, a text, or an optional one of these. The log has addresses as hex text,
// and makes guest text harmless.
class Cell {
 public:
  using Value = std::variant<std::monostate, std::int64_t, Virtual, std::string>;

  // NOLINTBEGIN(google-explicit-constructor): a row is a list in braces
  Cell(std::nullopt_t /*nothing*/) {}
  Cell(std::integral auto number) : value_(static_cast<std::int64_t>(number)) {}
  template <typename Space>
  Cell(Address<Space> address) : value_(Virtual(address.value())) {}
  Cell(const std::convertible_to<std::string_view> auto& text)
      : value_(std::string(std::string_view(text))) {}
  template <typename T>
  Cell(const std::optional<T>& value) : value_(value ? Cell(*value).value_ : Value()) {}
  // NOLINTEND(google-explicit-constructor)

  const Value& value() const { return value_; }

 private:
  Value value_;
};

class Table {
 public:
  virtual ~Table() = default;

  // One cell for each column. The run, instruction count, CPU and process are added.
  virtual void add(std::initializer_list<Cell> row) = 0;
};

}  // namespace sva
