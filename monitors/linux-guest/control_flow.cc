#include "monitors/linux-guest/control_flow.h"

#include <algorithm>
#include <array>
#include <utility>

#include "monitors/linux-guest/fault_tables.h"
#include "monitors/linux-guest/roads.h"
#include "monitors/linux-guest/stacks.h"

namespace monitors::linux_guest {
namespace {

constexpr std::uint64_t kRetpolineSize = 32;
constexpr std::uint64_t kEndbrSize = 4;
constexpr std::uint64_t kSavedRegisters = 15;

constexpr auto kRoles = std::to_array<std::pair<std::string_view, Role>>({
    {"__switch_to_asm", Role::kSwitch},
    {"do_task_dead", Role::kThreadEnd},
    {"return_to_handler", Role::kReturnHook},
    {"arch_rethook_trampoline", Role::kReturnHook},
    {"ftrace_caller", Role::kTracer},
    {"ftrace_regs_caller", Role::kTracer},
    {"error_entry", Role::kRegisterSaver},
    {"paranoid_entry", Role::kRegisterSaver},
    {"bpf_throw", Role::kUnwinder},
});

Role role_in_image(std::string_view name) {
  if (name.starts_with("__x86_indirect_")) {
    return Role::kThunk;
  }
  if (name.ends_with("_return_thunk")) {
    return Role::kReturnThunk;
  }
  const auto known = std::ranges::find(kRoles, name, &std::pair<std::string_view, Role>::first);
  return known == kRoles.end() ? Role::kPlain : known->second;
}

// Up to three arrays lie in a row, with one thunk for each register. R15's comes last.
sva::VirtualRange find_retpolines(const SymbolTable& symbols) {
  const auto first = symbols.find("__x86_indirect_thunk_rax");
  const auto last = std::max(symbols.find("__x86_indirect_thunk_r15"),
                             symbols.find("__x86_indirect_jump_thunk_r15"));
  return first && last ? sva::VirtualRange{.first = *first, .size = *last - *first + kRetpolineSize}
                       : sva::VirtualRange{};
}

sva::VirtualRange find_entry_code(const SymbolTable& symbols) {
  const auto first = symbols.find("__entry_text_start");
  const auto end = symbols.find("__entry_text_end");
  return first && end ? sva::VirtualRange{.first = *first, .size = *end - *first}
                      : sva::VirtualRange{};
}

bool is_made_by(const Region* region, Maker maker) {
  return region != nullptr &&
         (Maker{region->maker} == maker || Maker{region->maker} == Maker::kBoot);
}

}  // namespace

ControlFlow::ControlFlow(Hardware& hardware, GuestOs& os)
    : KernelFlow(hardware, os),
      cpus_(hardware.cpu_count()),
      retpolines_(find_retpolines(os.kernel().symbols())),
      entry_code_(find_entry_code(os.kernel().symbols())),
      thread_start_(os.symbol("ret_from_fork_asm") ? "ret_from_fork_asm" : "ret_from_fork"),
      gates_(os.symbol("idt_table")),
      repeat_nmi_(os.symbol("repeat_nmi")),
      last_iret_(os.symbol("native_irq_return_iret")),
      protection_fault_(os.symbol("asm_exc_general_protection")),
      generated_(hardware, os, [this] { withdraw(); }) {}

void ControlFlow::visit(sva::StateVisitor& visitor) {
  KernelFlow::visit(visitor);
  generated_.visit(visitor);
}

// "__pfx_f" is the padding before f, and "f.cold" its unlikely part.
Naming ControlFlow::naming_of(const Symbol& symbol, bool in_image) const {
  constexpr std::string_view kPadding = "__pfx_";
  std::string_view name = symbol.name;
  name.remove_prefix(name.starts_with(kPadding) ? kPadding.size() : 0);
  name = name.substr(0, name.find(".cold"));
  Role role = Role::kPlain;
  if (name.starts_with("vmx_do_interrupt")) {
    role = Role::kInterruptRelay;
  } else if (in_image) {
    role = name == thread_start_ ? Role::kThreadStart : role_in_image(name);
  }
  const bool is_never_called = role == Role::kThunk || role == Role::kThreadStart ||
                               role == Role::kReturnHook || role == Role::kSwitch ||
                               entry_code_.contains(symbol.address);
  return {.function = name, .is_entry = name == symbol.name && !is_never_called, .role = role};
}

std::vector<Fixup> ControlFlow::image_fixups() const {
  return fixups_of_image(os().kernel(), os().address_space());
}

std::vector<Fixup> ControlFlow::module_fixups(const LoadedModule& module) const {
  return fixups_of_module(os().kernel(), os().address_space(), module.descriptor);
}

std::vector<sva::Virtual> ControlFlow::thread_stacks() const {
  return stacks_of_threads(os().kernel(), os().address_space(), cpus_);
}

bool ControlFlow::is_entry(sva::Virtual address) const {
  const GeneratedFunction* function = generated_.function_at(address);
  return function != nullptr ? function->bytes.first == address : KernelFlow::is_entry(address);
}

// Against Indirect Target Selection, Linux fills pages with thunks that are one jump each.
bool ControlFlow::is_thunk(sva::Virtual address) const {
  return KernelFlow::is_thunk(address) ||
         (is_made_by(generated_.region_at(address), Maker::kThunks) &&
          generated_.function_at(address) == nullptr);
}

bool ControlFlow::is_patch_target(sva::Virtual address) const {
  const Region* region = generated_.region_at(address);
  return KernelFlow::is_patch_target(address) || os().patches().starts_preamble(address) ||
         (is_made_by(region, Maker::kFtrace) && region->bytes.first == address);
}

// A BPF trampoline calls the rest of the function that it traces.
bool ControlFlow::may_call(std::span<const sva::Frame> frames, sva::Virtual from,
                           sva::Virtual target) const {
  if (generated_.function_at(from) != nullptr) {
    return !frames.empty() && is_tracing(frames.back()) && frames.back().resumes_at == target;
  }
  return entry_code_.contains(target) && relays_interrupt(from, gates_, target);
}

bool ControlFlow::may_jump(sva::Virtual from, sva::Virtual target) const {
  if (const GeneratedFunction* source = generated_.function_at(from)) {
    const GeneratedFunction* destination = generated_.function_at(target);
    return destination == source || (destination != nullptr && destination->tail_entry == target);
  }
  return KernelFlow::may_jump(generated_.original_of(from).value_or(from), target);
}

// Whether a function's first instruction called a tracer.
bool ControlFlow::is_tracing(const sva::Frame& frame) const {
  const sva::Virtual call = frame.resumes_at - kCallSize;
  return (role_at(frame.running) == Role::kTracer ||
          generated_.region_at(frame.running) != nullptr) &&
         (is_entry(call) || is_entry(call - kEndbrSize));
}

bool ControlFlow::is_return_to(const sva::Frame& frame, sva::Virtual slot,
                               sva::Virtual target) const {
  return !frame.is_interrupt() && frame.stack == slot && frame.resumes_at == target;
}

std::optional<std::size_t> ControlFlow::frames_ended(std::span<const sva::Frame> frames,
                                                     sva::Virtual slot, sva::Virtual target) const {
  if (frames.empty() || frames.back().is_interrupt()) {
    return std::nullopt;
  }
  const sva::Frame& frame = frames.back();
  if (is_return_to(frame, slot + (kSavedRegisters * kSlotSize), target) &&
      role_at(frame.running) == Role::kRegisterSaver) {
    return 1;
  }
  if (frame.stack == slot && !retpolines_.contains(frame.resumes_at)) {
    // The frame stays, and the hook's own return must match it.
    if (is_start_of(Role::kReturnHook, target)) {
      return 0;
    }
    // Hooked before anyone saw the true address.
    if (frame.running == sva::Frame::kUnknown && is_start_of(Role::kReturnHook, frame.resumes_at) &&
        os().map().region_at(target) != nullptr) {
      return 1;
    }
  }
  return is_tracing(frame) ? frames_ended_by_tracer(frames, slot, target)
                           : frames_ended_by_throw(frames, slot, target);
}

std::optional<std::size_t> ControlFlow::frames_ended_by_tracer(std::span<const sva::Frame> frames,
                                                               sva::Virtual slot,
                                                               sva::Virtual target) const {
  const sva::Frame& frame = frames.back();
  // A live patch runs instead of the function, or ftrace hands the call on to another trampoline.
  if (is_entry(target) && (slot == frame.stack || slot == frame.stack - kSlotSize)) {
    return slot == frame.stack ? 1 : 0;
  }
  // A BPF trampoline has run the function itself, and returns for it.
  if (slot == frame.stack + kSlotSize && frames.size() >= 2) {
    const auto ended = frames_ended(frames.first(frames.size() - 1).last(1), slot, target);
    if (ended || is_return_to(frames[frames.size() - 2], slot, target)) {
      return 1 + ended.value_or(1);
    }
  }
  return std::nullopt;
}

// The exception's callback returns for the whole BPF program.
std::optional<std::size_t> ControlFlow::frames_ended_by_throw(std::span<const sva::Frame> frames,
                                                              sva::Virtual slot,
                                                              sva::Virtual target) const {
  if (role_at(frames.back().resumes_at) != Role::kUnwinder) {
    return std::nullopt;
  }
  for (std::size_t ended = 2; ended <= frames.size(); ++ended) {
    const sva::Frame& frame = frames[frames.size() - ended];
    if (generated_.function_at(frame.resumes_at) == nullptr || frame.stack == slot) {
      return is_return_to(frame, slot, target) ? std::optional(ended) : std::nullopt;
    }
  }
  return std::nullopt;
}

auto ControlFlow::resumption(const sva::Frame& interrupt, sva::Virtual target,
                             sva::Virtual stack) const -> Resumption {
  const std::uint64_t vector = interrupt.running.value();
  if (vector == kNmi && target == repeat_nmi_) {
    return Resumption::kRepeat;
  }
  // An IRET that failed on the stack for 16-bit programs is made to look like the user's fault.
  if (vector == kDoubleFault && interrupt.resumes_at == last_iret_ && target == protection_fault_) {
    return Resumption::kFixup;
  }
  if (stack == interrupt.stack && is_fixup_in_generated_code(interrupt, target)) {
    return Resumption::kFixup;
  }
  return KernelFlow::resumption(interrupt, target, stack);
}

bool ControlFlow::is_fixup_in_generated_code(const sva::Frame& interrupt,
                                             sva::Virtual target) const {
  // A kprobe runs a copy of the instruction, which may end in a second breakpoint.
  if (interrupt.running.value() == kBreakpoint) {
    const sva::Virtual site = interrupt.resumes_at - 1;
    return generated_.original_of(target) == site || generated_.original_of(site) == target;
  }
  if (!is_fault(interrupt)) {
    return false;
  }
  if (const auto original = generated_.original_of(interrupt.resumes_at)) {
    return target == original || target == fixup_for(*original);
  }
  // A BPF program's load from a bad pointer is skipped.
  return generated_.function_at(interrupt.resumes_at) != nullptr &&
         is_one_instruction(interrupt.resumes_at, target);
}

}  // namespace monitors::linux_guest
