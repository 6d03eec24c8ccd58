#include "cpu-model/jit/lockstep.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <map>
#include <string>
#include <utility>

#include "cpu-model/core/core.h"
#include "cpu-model/core/dispatcher.h"
#include "cpu-model/core/fetch.h"
#include "cpu-model/jit/write_log.h"

namespace cpu {
namespace {

// More than any path through a region, and few enough to search one by one.
constexpr std::uint64_t kMostSteps = 2000;
constexpr unsigned kVectorRegisters = 16;

constexpr std::array kRegisterNames = {"RAX", "RCX", "RDX", "RBX", "RSP", "RBP", "RSI", "RDI", "R8",
                                       "R9",  "R10", "R11", "R12", "R13", "R14", "R15", "RIP"};

// All that compiled code can change (StateLayout).
struct Outcome {
  std::array<std::uint64_t, kRegisterNames.size()> general = {};
  std::array<std::array<std::uint64_t, 8>, kVectorRegisters> vectors = {};
  std::uint32_t flags = 0;
  std::uint32_t mxcsr = 0;
  std::uint32_t event_mask = 0;
  std::uint64_t steps = 0;
  std::map<const std::byte*, std::byte> writes;

  bool operator==(const Outcome&) const = default;

  static Outcome of(Cpu& cpu, const WriteLog& log) {
    Outcome outcome = {.flags = cpu.read_eflags(),
                       .mxcsr = cpu.mxcsr.mxcsr,
                       .event_mask = cpu.event_mask,
                       .steps = cpu.icount,
                       .writes = log.changes()};
    for (unsigned n = 0; n < outcome.general.size(); ++n) outcome.general[n] = cpu.reg(n);
    std::memcpy(outcome.vectors.data(), cpu.vmm, sizeof outcome.vectors);
    return outcome;
  }

  void restore(Cpu& cpu) const {
    for (unsigned n = 0; n < general.size(); ++n) cpu.reg(n) = general[n];
    std::memcpy(static_cast<void*>(cpu.vmm), vectors.data(), sizeof vectors);
    cpu.prev_rip = cpu.rip();
    cpu.eflags = flags;
    cpu.mxcsr.mxcsr = mxcsr;
    cpu.event_mask = event_mask;
    cpu.icount = steps;
  }
};

std::string difference(const Outcome& compiled, const Outcome& interpreted) {
  const auto both = [](std::string_view name, std::uint64_t left, std::uint64_t right) {
    return fmt::format("{} is {:#x} under the JIT and {:#x} under the interpreter", name, left,
                       right);
  };
  for (unsigned n = 0; n < kRegisterNames.size(); ++n) {
    if (compiled.general[n] != interpreted.general[n]) {
      return both(kRegisterNames[n], compiled.general[n], interpreted.general[n]);
    }
  }
  if (compiled.flags != interpreted.flags) return both("RFLAGS", compiled.flags, interpreted.flags);
  if (compiled.mxcsr != interpreted.mxcsr) return both("MXCSR", compiled.mxcsr, interpreted.mxcsr);
  for (unsigned n = 0; n < kVectorRegisters; ++n) {
    if (compiled.vectors[n] != interpreted.vectors[n]) return fmt::format("YMM{} differs", n);
  }
  return compiled.writes != interpreted.writes ? "the bytes written to memory differ"
                                               : "the masked events differ";
}

// Runs from one starting state, as often as asked.
class Trial {
 public:
  Trial(Cpu& cpu, EntryPoint point)
      : cpu_(cpu),
        point_(point),
        start_(Outcome::of(cpu, log_)),
        flags_(cpu.oszapc),
        deadline_(cpu.deadline) {
    cpu.core.write_log = &log_;
  }
  ~Trial() {
    cpu_.core.write_log = nullptr;
    cpu_.deadline = deadline_;
  }

  Outcome compiled(RegionCode code, std::uint64_t most_steps) {
    rewind(most_steps);
    resume_ = code(&cpu_, std::bit_cast<std::uint64_t>(point_));
    return Outcome::of(cpu_, log_);
  }

  Outcome interpreted(std::uint64_t steps) {
    rewind(steps);
    // Without the fast path, every write comes past the log. What compiled code could do, the
    // interpreter can do with hits in the architectural TLB, so the guest sees no difference.
    const FastView* view = std::exchange(cpu_.fast_view, &FastTlb::blank());
    dispatch_nested(cpu_);
    cpu_.fast_view = view;
    return Outcome::of(cpu_, log_);
  }

  std::uint64_t steps_in(const Outcome& outcome) const { return outcome.steps - start_.steps; }
  Resume resume() const { return resume_; }

 private:
  void rewind(std::uint64_t steps) {
    log_.undo();
    start_.restore(cpu_);
    cpu_.oszapc = flags_;
    cpu_.deadline = std::min(deadline_, cpu_.icount + steps);
  }

  Cpu& cpu_;
  EntryPoint point_;
  WriteLog log_;
  Outcome start_;
  bx_lazyflags_entry flags_;
  std::uint64_t deadline_;
  Resume resume_ = Resume::kAnyhow;
};

std::string describe_next_instruction(Cpu& cpu) {
  return fmt::format("instruction {} ({} at {:#x} on CPU {})", cpu.core.position(),
                     fetch_slowly(cpu).instructions[0].decoded.getIaOpcodeNameShort(), cpu.rip(),
                     cpu.index());
}

}  // namespace

Resume run_in_lockstep(Cpu& cpu, const Region& region, EntryPoint point,
                       const std::function<void(CompiledRegion&)>& compile_single_steps) {
  Trial trial(cpu, point);
  const Outcome compiled = trial.compiled(region.compiled.code, kMostSteps);
  const std::uint64_t steps = trial.steps_in(compiled);
  const Outcome interpreted = trial.interpreted(steps);
  if (compiled == interpreted) return trial.resume();

  CompiledRegion stepping;
  compile_single_steps(stepping);
  for (std::uint64_t count = 1; count <= steps && stepping.code != nullptr; ++count) {
    const Outcome left = trial.compiled(stepping.code, count);
    const Outcome right = trial.interpreted(count);
    if (left == right) continue;
    trial.interpreted(count - 1);
    throw EnginesDiffer(fmt::format("the engines first differ at {}: {}",
                                    describe_next_instruction(cpu), difference(left, right)));
  }
  trial.interpreted(0);
  throw EnginesDiffer(
      fmt::format("the engines differ within {} steps from {}, but not when stepped one by one: {}",
                  steps, describe_next_instruction(cpu), difference(compiled, interpreted)));
}

}  // namespace cpu
