#include "monitors/injection/syntax.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <optional>
#include <utility>

#include "emulator/input_error.h"
#include "monitors/vmx/vmcs.h"

namespace monitors::injection {
namespace {

using Kind = Expression::Kind;
template <typename T>
using Named = std::pair<std::string_view, T>;

// It also bounds the depth of an expression.
constexpr std::size_t kLongestText = 1024;

constexpr auto kRegisters =
    std::to_array<std::string_view>({"rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8",
                                     "r9", "r10", "r11", "r12", "r13", "r14", "r15"});
constexpr auto kSizes =
    std::to_array<Named<std::uint64_t>>({{"byte", 1}, {"word", 2}, {"dword", 4}});
constexpr auto kOperators = std::to_array<Named<Kind>>(
    {{"+", Kind::kAdd}, {"-", Kind::kSubtract}, {"&", Kind::kAnd}, {"|", Kind::kOr}});
constexpr auto kFields = std::to_array<Named<VmcsField>>({
    {"vmcs.host_rip", VmcsField::kHostRip},
    {"vmcs.host_rsp", VmcsField::kHostRsp},
    {"vmcs.host_cr0", VmcsField::kHostCr0},
    {"vmcs.host_cr3", VmcsField::kHostCr3},
    {"vmcs.host_cr4", VmcsField::kHostCr4},
    {"vmcs.msr_bitmap", VmcsField::kMsrBitmap},
    {"vmcs.virtual_apic_page", VmcsField::kVirtualApicPage},
    {"vmcs.ept_pointer", VmcsField::kEptPointer},
});

template <typename Table>
auto look_up(const Table& table, std::string_view name) {
  const auto* const found = std::ranges::find(table, name, &Table::value_type::first);
  return found == table.end() ? std::nullopt : std::optional(found->second);
}

class Parser {
 public:
  explicit Parser(std::string_view text) : text_(text), rest_(text) {}

  Fault fault() {
    Fault fault = {.function = std::string(word())};
    if (fault.function.empty()) {
      refuse("a function's name");
    }
    fault.offset = take("+") ? number() : 0;
    fault.arrival = take("#") ? number() : 1;
    if (fault.arrival == 0) {
      refuse("a count from 1");
    }
    expect(":");
    do {
      const std::string_view start = rest_;
      Expression target = term();
      if (target.kind < Kind::kRegister) {
        rest_ = start;
        refuse("a register, a field of the VMCS, or memory such as [symbol]");
      }
      expect("=");
      fault.assignments.push_back({std::move(target), expression()});
    } while (take(";"));
    if (!rest_.empty()) {
      refuse("';' or the end");
    }
    return fault;
  }

 private:
  Expression expression() {
    Expression left = term();
    while (true) {
      const auto* const sign =
          std::ranges::find_if(kOperators, [this](const auto& each) { return take(each.first); });
      if (sign == kOperators.end()) {
        return left;
      }
      Expression both = {.kind = sign->second};
      both.operands.push_back(std::move(left));
      both.operands.push_back(term());
      left = std::move(both);
    }
  }

  Expression term() {
    if (take("(")) {
      return up_to(")");
    }
    if (!rest_.empty() && std::isdigit(static_cast<unsigned char>(rest_[0])) != 0) {
      return {.number = number()};
    }
    std::string_view name = word();
    const auto size = look_up(kSizes, name);
    name = size ? word() : name;
    if (size || name.empty() || name == "phys") {
      if ((!name.empty() && name != "phys") || !take("[")) {
        refuse(size ? "memory in brackets" : "a number, a name or memory in brackets");
      }
      return {.kind = name.empty() ? Kind::kMemory : Kind::kPhysicalMemory,
              .number = size.value_or(sizeof(std::uint64_t)),
              .operands = {up_to("]")}};
    }
    return named(name);
  }

  Expression named(std::string_view name) {
    if ((name == "pa" || name == "ept") && take("(")) {
      return {.kind = name == "pa" ? Kind::kPhysicalAddressOf : Kind::kEptEntry,
              .operands = {up_to(")")}};
    }
    if (name == "vmcs" && take("(")) {
      const std::uint64_t encoding = number();
      expect(")");
      return {.kind = Kind::kVmcsField, .number = encoding};
    }
    if (name.starts_with("vmcs.")) {
      const auto field = look_up(kFields, name);
      if (!field) {
        throw emulator::InputError(fmt::format(
            "there is no field '{}'; any field can be given by its encoding, as vmcs(0x6c16)",
            name));
      }
      return {.kind = Kind::kVmcsField, .number = static_cast<std::uint64_t>(*field)};
    }
    if (const auto* const found = std::ranges::find(kRegisters, name); found != kRegisters.end()) {
      return {.kind = Kind::kRegister,
              .number = static_cast<std::uint64_t>(found - kRegisters.begin())};
    }
    return {.kind = Kind::kSymbol, .symbol = std::string(name)};
  }

  Expression up_to(std::string_view closer) {
    Expression inner = expression();
    expect(closer);
    return inner;
  }

  std::uint64_t number() {
    const std::string_view start = rest_;
    std::string_view digits = word();
    const bool is_hex = digits.starts_with("0x");
    digits.remove_prefix(is_hex ? 2 : 0);
    std::uint64_t value = 0;
    const auto [end, error] =
        std::from_chars(digits.begin(), digits.end(), value, is_hex ? 16 : 10);
    if (error != std::errc() || end != digits.end()) {
      rest_ = start;
      refuse("a number of 64 bits");
    }
    return value;
  }

  std::string_view word() {
    skip_spaces();
    const auto* const end = std::ranges::find_if(rest_, [](unsigned char letter) {
      return std::isalnum(letter) == 0 && letter != '_' && letter != '.';
    });
    const std::string_view taken(rest_.begin(), end);
    rest_.remove_prefix(taken.size());
    return taken;
  }

  bool take(std::string_view sign) {
    skip_spaces();
    const bool is_there = rest_.starts_with(sign);
    rest_.remove_prefix(is_there ? sign.size() : 0);
    return is_there;
  }

  void expect(std::string_view sign) {
    if (!take(sign)) {
      refuse(fmt::format("'{}'", sign));
    }
  }

  void skip_spaces() {
    rest_.remove_prefix(std::min(rest_.find_first_not_of(" \t\n"), rest_.size()));
  }

  [[noreturn]] void refuse(std::string_view wanted) {
    skip_spaces();
    throw emulator::InputError(fmt::format("'{}' needs {} at {}", text_, wanted,
                                           rest_.empty() ? "its end" : fmt::format("'{}'", rest_)));
  }

  std::string_view text_;
  std::string_view rest_;
};

}  // namespace

Fault parse(std::string_view text) {
  if (text.size() > kLongestText) {
    throw emulator::InputError(fmt::format("a fault has at most {} characters", kLongestText));
  }
  return Parser(text).fault();
}

}  // namespace monitors::injection
