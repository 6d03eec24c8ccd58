// How instructions are run. No choice here changes anything that the guest can see.
#pragma once

#include <cstdint>
#include <functional>
#include <stdexcept>
#include <string>

#include "cpu-model/address.h"
#include "cpu-model/clock.h"

namespace cpu {

enum class Engine : std::uint8_t {
  kInterpreter,
  kJit,
  // The interpreter repeats every run of compiled code, and a difference throws EnginesDiffer.
  kLockstep,
};

struct EngineOptions {
  Engine engine = Engine::kJit;
  // How often a block is interpreted before it is worth compiling.
  std::uint32_t hot_threshold = 5000;
  // Wait for each compilation, so that a test knows that its code ran compiled.
  bool wait_for_compiler = false;
  // Sees each region's optimised LLVM IR as text, on the compiler's thread, and may edit it.
  std::function<void(Virtual head, std::string& ir)> inspect_ir = nullptr;
};

struct EngineStatistics {
  Steps compiled_steps = 0;
  std::uint64_t side_exits = 0;
  std::uint64_t regions_compiled = 0;
  std::uint64_t regions_invalidated = 0;
  std::uint64_t regions_refused = 0;
  std::uint64_t instructions_inlined = 0;
  std::uint64_t instructions_called = 0;  // in regions, but as calls to their handlers
  double compile_seconds = 0;
};

// The message names the position, the instruction and what differs.
class EnginesDiffer : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace cpu
