// The bytes behind RDRAND and RDSEED: the ChaCha20 key stream of the run's seed.
#pragma once

#include <array>
#include <cstdint>
#include <optional>

#include "cpu-model/state_visitor.h"
#include "emulator/seed.h"

namespace emulator {

class RandomStream {
 public:
  explicit RandomStream(const Seed& seed) : seed_(seed) {}

  std::uint8_t next();
  void visit(cpu::StateVisitor& visitor);

 private:
  void generate(std::uint64_t chunk_number);

  Seed seed_;
  std::uint64_t position_ = 0;
  std::array<std::uint8_t, 1024> chunk_ = {};
  std::optional<std::uint64_t> chunk_number_;
};

}  // namespace emulator
