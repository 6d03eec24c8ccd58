// Of all that a guest has printed. A replay that strays, and then comes back to the recorded state,
// may still have said something else on its way.
#pragma once

#include <fmt/core.h>
#include <xxhash.h>

#include <cstdint>
#include <string_view>

#include "emulator/state/sections.h"

namespace tools {

class OutputDigest {
 public:
  // However the output is cut up, the digest is the same.
  void add(std::string_view output) {
    for (const char byte : output) hash_ = XXH3_64bits_withSeed(&byte, 1, hash_);
  }

  // The machine's digests, and this among them.
  emulator::Sections::Digests with(const emulator::Sections& sections) const {
    emulator::Sections::Digests digests = sections.digests();
    digests["console-output"] = fmt::format("{:016x}", hash_);
    return digests;
  }

 private:
  std::uint64_t hash_ = 0;
};

}  // namespace tools
