#include "cpu-model/core/core.h"

#include <algorithm>
#include <csetjmp>
#include <limits>

#include "cpu-model/cache.h"
#include "cpu-model/check.h"
#include "cpu-model/core/dispatcher.h"
#include "cpu-model/core/mmu.h"
#include "cpu-model/jit/jit.h"
#include "cpu-model/jit/write_log.h"

namespace cpu {
namespace {

// Guests can see it, so it is part of the machine's revision.
constexpr Steps kQuantum = 20'000;
// Between these, retired code is freed and finished compilations are taken up.
constexpr Steps kLongestDispatch = 1'000'000;

Core* live_core = nullptr;

const Model& model_named(std::string_view name) {
  const auto found = std::ranges::find(models(), name, &Model::name);
  check(found != models().end(), "the CPU model exists");
  return *found;
}

}  // namespace

Core::Core(const ProcessorOptions& options, Bus& bus, Clock& clock)
    : bus_(bus),
      clock_(clock),
      model_(model_named(options.model)),
      hot_threshold_(Jit::first_threshold(options.engine)),
      code_({.first_code_in =
                 [this](Physical frame) { revoke_direct_access(frame, kPageSize, true); },
             .retired =
                 [this](Block& block) {
                   running().end_block();
                   if (jit_) jit_->forget(block);
                   if (code_.has_much_garbage()) stop_by(position() + 1);
                 },
             .doubted = [this](Block& block) { jit_->interpret_again(block); }}) {
  check(live_core == nullptr, "there is one machine at a time");
  check(options.count >= 1 && options.count <= kMaxCpus, "the number of CPUs is in range");
  live_core = this;
  if (options.cache) cache_ = std::make_unique<Cache>(*options.cache, bus);
  restore_opcode_table();
  bx_cpu_count = options.count;
  bochs_cpus_.resize(options.count);
  bx_cpu_array = bochs_cpus_.data();
  for (CpuIndex index = 0; index < options.count; ++index) {
    Cpu& cpu = *cpus_.emplace_back(std::make_unique<Cpu>(*this, index));
    bochs_cpus_[index] = &cpu;
    running_ = cpus_[turn_].get();
    cpu.cache_trace = cache_.get();
    cpu.initialize();
    cpu.register_state();
    cpu.reset(BX_RESET_HARDWARE);
  }
  turn_ends_at_ = options.count == 1 ? std::numeric_limits<Steps>::max() : kQuantum;
  if (options.engine.engine != Engine::kInterpreter) {
    jit_ = std::make_unique<Jit>(*this, options.engine);
  }
  built_ = true;
}

Core::~Core() {
  live_core = nullptr;
}

Core& Core::live() {
  return *live_core;
}

Processors::Stop Core::run(Steps limit) {
  limit_ = limit;
  while (position() < limit_) {
    if ((position() >= turn_ends_at_ || !running().awake()) && !pass_turn()) {
      return Processors::Stop::kIdle;
    }
    code_.collect_garbage();
    if (jit_) jit_->tidy();
    Cpu& cpu = running();
    const Steps longest = cache_ ? CacheTrace::kLongestDispatch : kLongestDispatch;
    cpu.deadline = cpu.icount + std::min(std::min(limit_, turn_ends_at_) - position(), longest);
    if (cache_) cache_->run_as(cpu.mmu().owner());
    escort_.show(cpu, Escort::Moment::kResumption);
    dispatching_ = true;
    if (observer_ != nullptr) {
      dispatch_observed(cpu, *observer_);
    } else if (jit_ && jit_->wants_trace()) {
      jit_->look_for_loops(cpu);
    } else {
      dispatch(cpu, jit_.get());
    }
    dispatching_ = false;
    if (cache_) cache_->catch_up();
  }
  return Processors::Stop::kAtLimit;
}

// Changes nothing if every CPU sleeps, so that asking again makes no difference.
bool Core::pass_turn() {
  const Steps now = position();
  for (std::size_t ahead = 1; ahead <= cpus_.size(); ++ahead) {
    const CpuIndex next = (turn_ + ahead) % cpus_.size();
    if (cpus_[next]->awake()) {
      turn_ = next;
      running_ = cpus_[turn_].get();
      turn_ends_at_ = now + kQuantum;
      steps_of_others_ = now - running().icount;
      return true;
    }
  }
  return false;
}

void Core::stop_by(Steps position) {
  Cpu& cpu = running();
  const Steps steps = position > this->position() ? position - this->position() : 1;
  if (cpu.deadline > cpu.icount && steps < cpu.deadline - cpu.icount) {
    cpu.deadline = cpu.icount + steps;
    cpu.end_block();
  }
}

void Core::lower_limit(Steps limit) {
  limit_ = std::min(limit_, limit);
  stop_by(limit_);
}

void Core::yield_turn() {
  if (cpus_.size() == 1) return;
  turn_ends_at_ = position() + 1;
  stop_by(turn_ends_at_);
}

void Core::observe_steps(StepObserver* observer) {
  observer_ = observer;
  stop_by(position() + 1);
}

void Core::give_up(std::string_view reason) {
  check(built_, "Bochs accepts our configuration");
  bus_.unsupported(turn_, reason);
  lower_limit(0);
  if (dispatching_) std::longjmp(BX_CPU_C::jmp_buf_env, 1);  // NOLINT(cert-err52-cpp)
}

void Core::write_memory(const Requester& who, Physical address, std::span<const std::byte> data) {
  if (write_log != nullptr) {
    if (std::byte* frame = bus_.direct(address.page(), Access::kWrite)) {
      write_log->note(frame + address.page_offset(), data.size());
    }
  }
  bus_.write(who, address, data);
}

void Core::revoke_direct_access(Physical first, std::uint64_t size, bool writes_only) {
  for (const auto& cpu : cpus_) cpu->mmu().fast_tlb().revoke(first, size, writes_only);
}

void Core::visit(StateVisitor& visitor) {
  visitor.field("turn", turn_);
  turn_ %= cpus_.size();
  running_ = cpus_[turn_].get();
  visitor.field("turn-ends-at", turn_ends_at_);
  visitor.field("steps-of-others", steps_of_others_);
  for (const auto& cpu : cpus_) cpu->visit(visitor, *bochs_state_.children[cpu->index()]);
  if (cache_) cache_->visit(visitor);
}

}  // namespace cpu
