// Seeded random programs that never fault and always return.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace differential {

enum class Mix : std::uint8_t { kInteger, kSse, kAvx };

enum class Results : std::uint8_t {
  kDefined,  // by the architecture, but for the final flags: fit to compare with a real CPU
  kAny,
};

struct Recipe {
  std::uint64_t seed;
  Mix mix;
  Results results;
  // In instructions, branches or loops. A shorter program is the start of a longer one.
  unsigned length;
};

// A function that expects R15 to hold kData.
struct Program {
  std::uint64_t address = 0;
  std::vector<std::uint8_t> code;
  std::uint64_t undefined_flags = 0;  // when it returns
};

Program generate(const Recipe& recipe);
std::string listing(const Program& program);

}  // namespace differential
