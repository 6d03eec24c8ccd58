// Assertions that stay on in release builds. They are for our mistakes only: nothing that a guest
// or a user does may reach one.
#pragma once

#include <source_location>

namespace cpu {

// Prints the claim and a stack trace, then aborts.
[[noreturn]] void check_failed(const char* claim,
                               std::source_location where = std::source_location::current());

inline void check(bool holds, const char* claim,
                  std::source_location where = std::source_location::current()) {
  if (!holds) [[unlikely]] {
    check_failed(claim, where);
  }
}

}  // namespace cpu
