#pragma once

#include <cstdint>

namespace monitors::linux_guest {

// A result of a function or a system call that stands for an error.
constexpr bool is_error(std::uint64_t result) {
  constexpr std::uint64_t kMostErrors = 4095;
  return result >= -kMostErrors;
}

}  // namespace monitors::linux_guest
