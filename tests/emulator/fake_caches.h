// Stands in for the processors behind a memory gate, and notes what it is told.
#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "emulator/memory/gate.h"

namespace emulator {

struct FakeCaches final : MemoryCaches {
  using Ranges = std::vector<std::pair<std::uint64_t, std::uint64_t>>;

  void memory_changed(cpu::Physical address, std::size_t size) override {
    changed.emplace_back(address.value(), size);
  }
  void revoke_direct_access(cpu::Physical first, std::uint64_t size) override {
    revoked.emplace_back(first.value(), size);
  }

  Ranges changed;
  Ranges revoked;
};

}  // namespace emulator
