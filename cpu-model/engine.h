// How instructions are run. No choice here changes anything that the guest can see.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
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

// Which compilers the JIT uses. Lockstep has regions only.
enum class Tiers : std::uint8_t { kBoth, kStencils, kRegions };

struct CompiledCode {
  Virtual guest;  // where it began when it was compiled
  bool user = false;
  bool is_region = false;
  std::span<const std::byte> host;
};

struct EngineOptions {
  Engine engine = Engine::kJit;
  Tiers tiers = Tiers::kBoth;
  // How often a block is interpreted before it is stitched from stencils,
  std::uint32_t warm_threshold = 16;
  // or, with regions only, before it heads one.
  std::uint32_t hot_threshold = 5000;
  // Wait for each compilation, so that a test knows that its code ran compiled.
  bool wait_for_compiler = false;
  // Sees each region's optimised LLVM IR as text, on the compiler's thread, and may edit it.
  std::function<void(Virtual head, std::string& ir)> inspect_ir = nullptr;
  // Where compiled code is kept between runs, if anywhere.
  std::string cache_folder = {};
  // Hears of new code, on the CPUs' thread.
  std::function<void(const CompiledCode& code)> on_code = nullptr;
};

struct EngineStatistics {
  Steps compiled_steps = 0;
  std::uint64_t side_exits = 0;
  std::uint64_t regions_compiled = 0;
  std::uint64_t regions_invalidated = 0;
  std::uint64_t regions_refused = 0;
  std::uint64_t entries_closed = 0;  // to regions, as control left again too soon
  std::uint64_t instructions_inlined = 0;
  std::uint64_t instructions_called = 0;  // in regions, but as calls to their handlers
  double compile_seconds = 0;
  std::uint64_t regions_loaded = 0;  // of those compiled, from the disk cache
  std::uint64_t instructions_stitched = 0;
  std::uint64_t unlinked_jumps = 0;  // that went from stitched code to more of it by a search
  std::uint64_t stencils_made = 0;
  std::uint64_t stencils_loaded = 0;
  double stencil_seconds = 0;
  std::uint64_t evictions = 0;  // of all compiled code, to make room
};

// The message names the position, the instruction and what differs.
class EnginesDiffer : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace cpu
