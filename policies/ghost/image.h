// What the kernel maps at exec, before the program has asked for anything.
#pragma once

#include <cstdint>
#include <vector>

#include "policies/ghost/regions.h"
#include "sva/system_calls.h"

namespace policies::ghost {

using sva::AuxiliaryValue;

struct AuxiliaryVector {
  sva::Virtual first;
  std::vector<AuxiliaryValue> entries;

  // From the count of a new program's arguments. It has no entries if it cannot be read.
  static AuxiliaryVector after(sva::Virtual count, const sva::CallConventions::Reader& read);
  sva::Virtual place_of(std::size_t index) const {
    return first + (index * sizeof(AuxiliaryValue));
  }
};

struct LoadedSegment {
  sva::VirtualRange range;
  Regions::Traits traits = 0;
  std::uint32_t flags = 0;  // as in the file
};

// The headers of the program and its loader. They are in memory only once one of the two has read
// them, and each address is zero from then on.
struct Image {
  sva::Virtual program_headers;
  std::uint64_t program_header_count = 0;
  sva::Virtual loader;

  static Image of(const std::vector<AuxiliaryValue>& vector);
  bool is_known() const { return program_headers == sva::Virtual() && loader == sva::Virtual(); }
  // Those that the headers which can now be read describe.
  std::vector<LoadedSegment> take_segments(const sva::CallConventions::Reader& read);
};

}  // namespace policies::ghost
