#include "policies/ghost/contexts.h"

#include <algorithm>
#include <array>
#include <bit>
#include <utility>
#include <vector>

#include "policies/ghost/grants.h"
#include "policies/ghost/handler_frames.h"

namespace policies::ghost {
namespace {

using Road = sva::KernelEntry::Road;

// The results of arithmetic, and the direction.
constexpr std::uint64_t kHiddenFlags = 0xcd5;
// With the trap, nested-task, alignment and identification flags.
constexpr std::uint64_t kProgramsFlags = kHiddenFlags | 0x24'4100;
constexpr std::uint64_t kSystemCallSize = 2;
// Handlers that leave by longjmp never return.
constexpr std::size_t kMostInterrupted = 256;

// Handlers within handlers must not push a stack down to whatever lies below it.
bool is_too_deep(const Thread& thread, const Waiting& waiting, sva::Virtual frame) {
  constexpr std::uint64_t kLeastDepth = 2 << 10;
  constexpr std::uint64_t kMostDepth = 256 << 10;
  const auto depth_of = [&](const Waiting& context, sva::Virtual its_frame) {
    const std::uint64_t gap = context.registers.general[sva::kRsp] - its_frame.value();
    return gap > kWindowSize + kLeastDepth ? kLeastDepth
                                           : std::max(gap, kLeastDepth);  // another stack
  };
  std::uint64_t depth = depth_of(waiting, frame);
  for (const Waiting& outer : thread.interrupted) {
    if (outer.frame > frame) depth += depth_of(outer, outer.frame);
  }
  return depth > kMostDepth;
}

bool is_restart(const Waiting& waiting, sva::Virtual place) {
  return waiting.call && place == waiting.registers.rip - kSystemCallSize;
}

bool may_run(const Process& process, const Thread& thread) {
  if (!thread.waiting || thread.has_ended) return false;
  if (!thread.waiting->lends_stack()) return true;
  const Thread* borrower = borrower_of(process, *thread.waiting);
  return borrower == nullptr || borrower->waiting;
}

bool may_go_on_at(const Waiting& waiting, sva::Virtual place) {
  return place == waiting.registers.rip || is_restart(waiting, place);
}

// Quicker than the library's call.
bool are_equal(const sva::GeneralRegisters& one, const sva::GeneralRegisters& other) {
  std::uint64_t differences = 0;
  for (std::size_t index = 0; index < one.size(); ++index) differences |= one[index] ^ other[index];
  return differences == 0;
}

}  // namespace

void Contexts::on_kernel_entry(const sva::KernelEntry& entry) {
  const Processes::Running running = std::exchange(processes_.running(programs_.cpu()), {});
  if (running.owner == 0) return errand_.reset();
  Process* process = processes_.find(static_cast<sva::Owner>(running.owner));
  Thread* thread = process != nullptr ? process->find(running.thread) : nullptr;
  if (thread == nullptr || entry.road == Road::kOther) {
    errand_.reset();
    Waiting lost;
    return programs_.set_registers(take_registers(entry, lost));
  }

  Waiting& waiting = thread->waiting.emplace(Waiting::VectorsToCome());
  sva::ThreadRegisters shown = take_registers(entry, waiting);
  waiting.shown[sva::kRsp] = waiting.registers.general[sva::kRsp];
  if (errand_) {
    show_call(errand_->call, waiting, shown);
    waiting.registers = errand_->own;
    errand_.reset();
  } else if (entry.road == Road::kSystemCall) {
    routed_.begin(process->space, running.thread, waiting);
    if (!process->space.is_stopped) calls_.begin(*process, *thread, waiting);
    if (waiting.call) show_call(waiting.call->shown, waiting, shown);
  }
  programs_.set_registers(shown);
  if (waiting.call && waiting.call->effect.kind == sva::CallEffect::Kind::kSignalReturn) {
    return_from_handler(*process, *thread, waiting);
  }
}

sva::ThreadRegisters Contexts::take_registers(const sva::KernelEntry& entry, Waiting& waiting) {
  sva::ThreadRegisters& own = waiting.registers;
  programs_.save_thread(own, waiting.vectors);
  sva::ThreadRegisters shown = {.rip = own.rip,
                                .flags = own.flags & ~kHiddenFlags,
                                .fs_base = own.fs_base,
                                .gs_base = own.gs_base};
  shown.general[sva::kRsp] = own.general[sva::kRsp];
  if (entry.road == Road::kSystemCall) {
    own.rip = sva::Virtual(own.general[sva::kRcx]);
    own.flags = own.general[sva::kR11];
  } else if (entry.road == Road::kInterrupt) {
    hide_pushed_flags(own);
    own.rip = entry.code;
    own.general[sva::kRsp] = entry.stack.value();
  }
  return shown;
}

void Contexts::show_call(const sva::GeneralRegisters& call, Waiting& waiting,
                         sva::ThreadRegisters& shown) const {
  for (sva::GeneralRegisters* each : {&waiting.shown, &shown.general}) {
    *each = call;
    (*each)[sva::kRcx] = waiting.registers.rip.value();
    (*each)[sva::kR11] = waiting.registers.flags & ~kHiddenFlags;
    (*each)[sva::kRsp] = waiting.registers.general[sva::kRsp];
  }
  waiting.scratch = scratch_;
}

// The thread then waits as it did when the signal came, and the kernel has still to say how that
// call or interrupt ended.
void Contexts::return_from_handler(Process& process, Thread& thread, Waiting& waiting) {
  const sva::CallEffect effect = waiting.call ? waiting.call->effect : sva::CallEffect();
  const auto interrupted = std::ranges::find(thread.interrupted, effect.address, &Waiting::frame);
  if (interrupted == thread.interrupted.end()) {
    static_cast<void>(memory_.stop(process.space, {.rule = "signal",
                                                   .address = effect.address,
                                                   .detail = "a return from no signal handler"}));
    return;
  }
  interrupted->registers.fs_base = waiting.registers.fs_base;
  interrupted->registers.gs_base = waiting.registers.gs_base;
  waiting = std::move(*interrupted);
  thread.interrupted.erase(interrupted);
  process.may_miss_pages = true;
  take_handlers_changes(memory_, process.space, waiting);
  waiting.buffers = OpenBuffers({{.bytes = effect.range}});
}

// The processor has pushed five words, from a multiple of 16 down, and perhaps an error code.
void Contexts::hide_pushed_flags(const sva::ThreadRegisters& now) {
  const std::uint64_t stack = now.general[sva::kRsp];
  const auto place = context_.guest().translate(sva::Virtual(stack + (stack % 16 == 0 ? 24 : 16)));
  const auto pushed = place ? context_.guest().read<std::uint64_t>(*place) : std::nullopt;
  if (!place || !pushed || ((*pushed ^ now.flags) & kHiddenFlags) != 0) return;
  const std::uint64_t hidden = *pushed & ~kHiddenFlags;
  memory_.write_for_kernel(*place, std::as_bytes(std::span(&hidden, 1)));
}

void Contexts::run_as(Process& process, sva::ThreadName thread, Thread& record) {
  if (record.waiting) calls_.take_spares(*record.waiting);
  record.waiting.reset();
  record.has_ended = false;  // only an audit lets one run
  const unsigned cpu = programs_.cpu();
  processes_.running(cpu) = {.owner = static_cast<std::uint64_t>(process.space.owner),
                             .thread = thread};
  programs_.set_owner(cpu, process.space.owner);
}

void Contexts::on_user_return(Process& process) {
  const sva::ThreadName name = programs_.thread();
  Thread* thread = process.find(name);
  // Older than the program's first call for ghost memory, and a stranger to it.
  if (thread == nullptr && !process.space.is_wholly_ghost) return;

  if (process.space.is_stopped) {
    // The kernel ends a program that faults, and faults again in its handler.
  } else if (thread == nullptr || !may_run(process, *thread) || !programs_.runs_64_bit_code()) {
    if (memory_
            .stop(process.space, {.rule = "context",
                                  .address = programs_.registers().rip,
                                  .detail = "a thread that the program did not leave so"})
            .allows()) {
      return run_as(process, name);
    }
  } else {
    if (thread->waiting->lends_stack()) end_borrower(process, *thread->waiting);
    resume(process, *thread, *thread->waiting);
    if (!process.space.is_stopped) return run_as(process, name, *thread);
  }
  sva::ThreadRegisters nowhere;
  nowhere.general[sva::kRsp] =
      thread != nullptr && thread->waiting ? thread->waiting->shown[sva::kRsp] : 0;
  load(nowhere, {}, programs_.registers().flags);
}

void Contexts::resume(Process& process, Thread& thread, Waiting& waiting) {
  const sva::ThreadRegisters now = programs_.registers();
  const auto signal = now.general[sva::kRsp] != waiting.shown[sva::kRsp]
                          ? conventions_.signal_entry(now.general)
                          : std::nullopt;
  if (!signal) return go_on(process, thread, waiting, checked_outcome(waiting, now), now.flags);
  if (!enter_handler(process, thread, waiting, *signal)) {
    go_on(process, thread, waiting, outcome_in_frame(process, waiting, *signal), now.flags);
  }
}

Contexts::Outcome Contexts::checked_outcome(Waiting& waiting, const sva::ThreadRegisters& now) {
  sva::ThreadRegisters& own = waiting.registers;
  for (auto left = static_cast<std::uint16_t>(waiting.scratch); left != 0; left &= left - 1) {
    const int index = std::countr_zero(left);
    waiting.shown[index] = now.general[index];
  }
  const bool is_in_place = may_go_on_at(waiting, now.rip);
  Outcome outcome = {.place = is_in_place ? now.rip : own.rip,
                     .result = conventions_.result_in(now.general, now.flags)};
  if ((is_in_place && are_equal(now.general, waiting.shown) && now.fs_base == own.fs_base &&
       now.gs_base == own.gs_base) ||
      !context_
           .report({.rule = "context",
                    .address = now.rip,
                    .detail = is_in_place ? "the program's registers came back changed"
                                          : "the program was to go on at another place"})
           .allows()) {
    return outcome;
  }
  for (std::size_t index = 0; index < own.general.size(); ++index) {
    if (now.general.at(index) != waiting.shown.at(index))
      own.general.at(index) = now.general.at(index);
  }
  own.fs_base = now.fs_base;
  own.gs_base = now.gs_base;
  if (!is_in_place) outcome.place = own.rip = now.rip;
  return outcome;
}

void Contexts::go_on(Process& process, Thread& thread, Waiting& waiting, const Outcome& outcome,
                     std::uint64_t kernels_flags) {
  // To unmap again would take the pages of whoever has been given them since.
  const bool is_restarted = waiting.call && is_restart(waiting, outcome.place) &&
                            waiting.call->effect.kind != sva::CallEffect::Kind::kUnmap;
  const auto result = waiting.call && !is_restarted
                          ? calls_.end(process, thread, waiting, outcome.result)
                          : std::nullopt;
  if (result) memory_.companion().on_result(process, waiting, *result);
  // With a base that the call has only now been seen to set.
  sva::ThreadRegisters registers = waiting.registers;
  if (is_restarted) {
    calls_.abandon(process, *waiting.call);
    if (outcome.result.value == conventions_.continuation()) {
      registers.general[sva::kRax] = outcome.result.value;
      thread.broken_off = waiting.call;
    }
    registers.rip = outcome.place;
  } else if (waiting.call &&
             (!result || !finish(process.space, waiting.call->effect, *result, registers))) {
    registers = waiting.registers;
    registers.rip = registers.rip - kSystemCallSize;
  }
  routed_.end(process.space, waiting, registers);
  if (!waiting.changed.empty()) add_handlers_changes(waiting, registers);
  load(registers, waiting.vectors, kernels_flags);
}

// The kernel's word that a context could not be saved is not taken, as it could leave one of its
// own there for a program that does not look.
bool Contexts::finish(Space& space, const sva::CallEffect& effect, const sva::CallResult& result,
                      sva::ThreadRegisters& registers) {
  using Kind = sva::CallEffect::Kind;
  if (effect.kind == Kind::kSaveContext || effect.kind == Kind::kLoadContext) {
    const sva::ContextPlaces places = conventions_.places_in(effect.range.first);
    conventions_.give({}, registers.general, registers.flags);
    if (effect.kind == Kind::kLoadContext && load_context(memory_, space, places, registers)) {
      return true;
    }
    if (effect.kind == Kind::kSaveContext && save_context(memory_, space, places, registers)) {
      if (effect.value == 0) return true;
      registers.general[sva::kRax] = effect.value;
      registers.general[sva::kRdi] = effect.argument;
      registers.rip = registers.rip - kSystemCallSize;
      return true;
    }
    if (!result.is_error || Memory::has_pages(space, effect.range)) return false;
  }
  conventions_.give(result, registers.general, registers.flags);
  return true;
}

bool Contexts::enter_handler(Process& process, Thread& thread, Waiting& waiting,
                             const sva::SignalEntry& signal) {
  const sva::Virtual function = handler_of(process, waiting, signal);
  const sva::Virtual entry = programs_.registers().rip;
  if (auto objection = objection_to(process, thread, waiting, signal);
      objection &&
      !context_.report({.rule = "signal", .address = function, .detail = std::move(*objection)})
           .allows()) {
    return false;
  }
  const Outcome outcome = outcome_in_frame(process, waiting, signal);
  if (sva::CallRouter* router = routed_.router(); router != nullptr && waiting.call) {
    router->on_signal(process.space.owner, sva::Virtual(waiting.registers.general[sva::kRsp]),
                      signal.number);
  }
  sva::ThreadRegisters interrupted = waiting.registers;
  interrupted.rip = outcome.place;
  if (waiting.call) conventions_.give(outcome.result, interrupted.general, interrupted.flags);
  show_to_handler(memory_, process.space, signal.saved.registers, interrupted, waiting);
  if (!conventions_.trampoline().empty() && process.space.trampoline == sva::Virtual()) {
    process.space.trampoline = entry;
    programs_.recheck_all(sva::Privilege::kUser);
  }
  sva::ThreadRegisters first = {.general = signal.arguments,
                                .rip = entry,
                                .fs_base = waiting.registers.fs_base,
                                .gs_base = waiting.registers.gs_base};
  load(first, {}, programs_.registers().flags);
  // The handler's stack goes over what lies below.
  waiting.frame_bytes.erase(
      between(signal.frame - std::min(signal.frame.value(), kWindowSize), signal.frame));
  waiting.frame = signal.frame;
  waiting.buffers = {};
  std::erase_if(thread.interrupted, [&](Waiting& old) {
    const bool is_left =
        (old.frame >= signal.frame && old.frame < signal.frame + signal.frame_size) ||
        (thread.interrupted.size() >= kMostInterrupted && &old == thread.interrupted.data());
    if (is_left && old.call) calls_.abandon(process, *old.call);
    return is_left;
  });
  thread.interrupted.push_back(std::move(waiting));
  return true;
}

// Ghost memory holds what the kernel was seen to write there.
std::optional<std::uint64_t> Contexts::frame_word(const Process& process, const Waiting& waiting,
                                                  sva::Virtual address) const {
  std::array<std::byte, sizeof(std::uint64_t)> bytes = {};
  if ((process.space.traits_at(address) & Regions::kGhost) == 0) {
    if (!memory_.peek(process.space, address, bytes)) return std::nullopt;
    return std::bit_cast<std::uint64_t>(bytes);
  }
  for (std::byte& byte : bytes) {
    const auto written = waiting.frame_bytes.at(std::exchange(address, address + 1));
    if (!written) return std::nullopt;
    byte = *written;
  }
  return std::bit_cast<std::uint64_t>(bytes);
}

sva::Virtual Contexts::handler_of(const Process& process, const Waiting& waiting,
                                  const sva::SignalEntry& signal) const {
  if (conventions_.trampoline().empty()) return programs_.registers().rip;
  return sva::Virtual(frame_word(process, waiting, signal.frame).value_or(0));
}

// Its bytes are checked when they run, so all handlers must return to the same ones.
bool Contexts::is_trampoline(const Space& space, sva::Virtual place) const {
  if (space.trampoline != sva::Virtual()) return place == space.trampoline;
  return place.page() != sva::Virtual() && kUserHalf.contains(place) && !space.regions.at(place) &&
         place.page_offset() + conventions_.trampoline().size() <= sva::kPageSize;
}

std::optional<std::string> Contexts::objection_to(Process& process, const Thread& thread,
                                                  const Waiting& waiting,
                                                  const sva::SignalEntry& signal) {
  const sva::Virtual function = handler_of(process, waiting, signal);
  const bool has_trampoline = !conventions_.trampoline().empty();
  const std::string name = "signal " + std::to_string(signal.number);
  const auto is_meant = [&](const Handler& handler) {
    return handler.function == function &&
           (handler.signal == signal.number || handler.signal == Handler::kAnySignal);
  };
  if (std::ranges::none_of(process.handlers, is_meant)) {
    return name + " was sent to a handler that the program did not register";
  }
  if (has_trampoline && !is_trampoline(process.space, programs_.registers().rip)) {
    return name + " was sent by way of code that is not the kernel's trampoline";
  }
  // An ordinary stack is at the kernel's mercy anyway.
  if ((process.space.traits_at(signal.frame) & Regions::kGhost) == 0 &&
      !process.space.is_wholly_ghost) {
    return std::nullopt;
  }
  if (std::ranges::none_of(frame_windows(process, thread, waiting), [&](sva::VirtualRange window) {
        return signal.frame.value() % sizeof(std::uint64_t) == 0 &&
               window.contains({.first = signal.frame, .size = signal.frame_size});
      })) {
    return name + " has its frame outside the thread's stacks";
  }
  // With no room under it, the thread would not count as on that stack, and the frame would be
  // open.
  if (thread.signal_stack.contains(signal.frame) &&
      signal.frame - thread.signal_stack.first < kRedZone) {
    return name + " has its frame at the very end of the signal stack";
  }
  if (is_too_deep(thread, waiting, signal.frame)) return name + " came within too many handlers";
  // The mask is read back from memory, so it must not be what the stack held before.
  std::vector<sva::Virtual> places = {signal.frame};
  for (std::uint64_t offset = 0; offset < signal.mask.size; offset += sizeof(std::uint64_t)) {
    places.push_back(signal.mask.first + offset);
  }
  if (signal.saved.mark != sva::Virtual()) places.push_back(signal.saved.mark);
  for (const sva::Virtual place : places) {
    const auto word = frame_word(process, waiting, place);
    if (!word || !memory_.holds_word(process.space, {.address = place, .value = *word})) {
      return name + " has a frame that the kernel did not write";
    }
    if (place == signal.saved.mark && *word != 0) {
      return name + " has a frame that passes for a context that the program saved";
    }
  }
  if (has_trampoline) return std::nullopt;
  const auto returns_to = frame_word(process, waiting, signal.frame);
  if (std::ranges::none_of(process.handlers, [&](const Handler& handler) {
        return is_meant(handler) && handler.signal != Handler::kAnySignal &&
               handler.returns_to.value() == returns_to;
      })) {
    return name + " has a handler that would return to a place that the program did not register";
  }
  return std::nullopt;
}

Contexts::Outcome Contexts::outcome_in_frame(const Process& process, const Waiting& waiting,
                                             const sva::SignalEntry& signal) const {
  const sva::FramePlaces& saved = signal.saved.registers;
  const auto place = frame_word(process, waiting, saved[sva::kFrameRip]);
  const auto result = frame_word(process, waiting, saved[sva::kRax]);
  const std::uint64_t flags = frame_word(process, waiting, saved[sva::kFrameFlags]).value_or(0);
  if (place && result && may_go_on_at(waiting, sva::Virtual(*place))) {
    return {.place = sva::Virtual(*place), .result = conventions_.result_in({*result}, flags)};
  }
  return {.place = waiting.registers.rip,
          .result = conventions_.result_for(sva::CallConventions::Error::kInterrupted)};
}

void Contexts::load(sva::ThreadRegisters& registers, const sva::VectorRegisters& vectors,
                    std::uint64_t kernels_flags) {
  registers.flags = (registers.flags & kProgramsFlags) | (kernels_flags & ~kProgramsFlags);
  programs_.load_thread(registers, vectors);
}

}  // namespace policies::ghost
