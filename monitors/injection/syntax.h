// The text of a fault to inject, as docs/fault-injection.md describes it.
#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace monitors::injection {

struct Expression {
  enum class Kind : std::uint8_t {
    kNumber,
    kSymbol,
    kPhysicalAddressOf,
    kAdd,
    kSubtract,
    kAnd,
    kOr,
    // These can be written.
    kRegister,
    kVmcsField,
    kMemory,
    kPhysicalMemory,
    kEptEntry,
  };

  Kind kind = Kind::kNumber;
  std::uint64_t number = 0;  // also a register's number, a field's encoding, or a size in memory
  std::string symbol = {};
  std::vector<Expression> operands = {};
};

struct Assignment {
  Expression target;
  Expression value;
};

struct Fault {
  std::string function;
  std::uint64_t offset = 0;
  std::uint64_t arrival = 1;  // which arrival there, counted from the end of boot
  std::vector<Assignment> assignments = {};
};

// Throws emulator::InputError.
Fault parse(std::string_view text);

}  // namespace monitors::injection
