// What the kernel maps at exec, before the program has asked for anything.
#pragma once

#include <cstdint>
#include <vector>

#include "policies/ghost/regions.h"
#include "sva/system_calls.h"

namespace policies::ghost {

struct AuxiliaryValue {
  std::uint64_t type = 0;
  std::uint64_t value = 0;
};

// From the stack at a program's first instruction. Empty if it cannot be read.
std::vector<AuxiliaryValue> auxiliary_vector(sva::Virtual stack,
                                             const sva::CallConventions::Reader& read);
// Zero if there is none.
std::uint64_t value_of(const std::vector<AuxiliaryValue>& vector, std::uint64_t type);

// The headers of the program and its loader. They are in memory only once one of the two has read
// them, and each address is zero from then on.
struct Image {
  sva::Virtual program_headers;
  std::uint64_t program_header_count = 0;
  sva::Virtual loader;

  static Image of(const std::vector<AuxiliaryValue>& vector);
  bool is_known() const { return program_headers == sva::Virtual() && loader == sva::Virtual(); }
  // Those that the headers which can now be read describe.
  std::vector<Regions::Region> take_segments(const sva::CallConventions::Reader& read);
};

}  // namespace policies::ghost
