// What a region's code leaves open (open_values.h), each value once.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "cpu-model/jit/region.h"

namespace cpu {

struct RegionValues {
  enum Fixed : std::uint8_t { kCompiled, kLeave, kLeaveChecked, kNoteWrite, kFirstOwn };

  explicit RegionValues(const Region& region);
  // Of a frame, or of a probe's state or address.
  std::size_t index_of(std::uint64_t value) const;

  std::vector<std::uint64_t> all;
  // The index of each use in turn. Code serves any region that has the same.
  std::vector<std::uint32_t> uses;

 private:
  void add(std::uint64_t value);
};

}  // namespace cpu
