// Last stage: gives code from the compiler, or from the disk cache, its place in this process.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <unordered_map>

#include "cpu-model/jit/region.h"
#include "cpu-model/jit/stencils/arena.h"
#include "cpu-model/jit/stencils/stencil.h"

namespace cpu {

class Linker {
 public:
  explicit Linker(std::size_t room) : arena_(room, Arena::Use::kCode) {}

  // Places its constants, and settles the holes for those and for this program's symbols. They
  // become Hole::kData, with the address in the addend. False if there is no room.
  bool resolve(Stencil& stencil);
  // Sets the code of `compiled`, which must then stay where it is, unless there is no room.
  void link(const Region& region, CompiledRegion& compiled);

  bool is_full() const;
  void clear();

 private:
  std::int64_t jump_to(const std::string& native);

  Arena arena_;
  std::unordered_map<std::string, std::int64_t> jumps_;
};

}  // namespace cpu
