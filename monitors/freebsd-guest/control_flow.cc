#include "monitors/freebsd-guest/control_flow.h"

#include <algorithm>
#include <array>
#include <cstdint>
#include <utility>

namespace monitors::freebsd_guest {
namespace {

constexpr std::size_t kMostThreads = 1U << 16;
// A PCB starts with R15, R14, R13, R12 and RBP.
constexpr std::uint64_t kStackInPcb = 5 * sizeof(std::uint64_t);

using Roles = std::pair<std::string_view, Role>;

constexpr auto kImageRoles = std::to_array<Roles>({
    {"cpu_switch", Role::kSwitch},
    {"cpu_throw", Role::kLastSwitch},
    {"fork_trampoline", Role::kThreadStart},
    {"longjmp", Role::kUnwinder},
});

// Of bhyve and DTrace, which are modules unless the kernel was built with them.
constexpr auto kDriverRoles = std::to_array<Roles>({
    {"vmx_call_isr", Role::kInterruptRelay},
    {"vmx_enter_guest", Role::kPredictorFiller},
    {"dtrace_invop_start", Role::kTrapRelay},
    {"fbt_invop", Role::kFaultSkipper},
});

struct Recovery {
  std::string_view site;
  std::string_view handler;
};

// What the functions whose names start so put in pcb_onfault.
constexpr auto kOnFault = std::to_array<Recovery>({
    {"copyinstr_", "cpystrflt"},
    {"copyin_", "copy_fault"},
    {"copyout_", "copy_fault"},
    {"casueword", "fusufault"},
    {"fubyte_", "fusufault"},
    {"fueword", "fusufault"},
    {"fuword16_", "fusufault"},
    {"subyte_", "fusufault"},
    {"suword", "fusufault"},
    {"rdmsr_safe", "msr_onfault"},
    {"wrmsr_safe", "msr_onfault"},
    {"futex_", "futex_fault"},  // in the modules for Linux programs
});

// Instructions that load what a user chose, on the way back to user mode.
constexpr auto kLoads = std::to_array<Recovery>({
    {"doreti_iret", "doreti_iret_fault"},
    {"ld_ds", "ds_load_fault"},
    {"ld_es", "es_load_fault"},
    {"ld_fs", "fs_load_fault"},
    {"ld_gs", "gs_load_fault"},
    {"ld_fsbase", "fsbase_load_fault"},
    {"ld_gsbase", "gsbase_load_fault"},
});

Role role_among(std::span<const Roles> roles, std::string_view name) {
  const auto known = std::ranges::find(roles, name, &Roles::first);
  return known == roles.end() ? Role::kPlain : known->second;
}

// Stubs such as Xpage and Xfast_syscall, and the code that they share.
bool is_entry_code(std::string_view name) {
  return (name.size() > 1 && name[0] == 'X' && name[1] >= 'a' && name[1] <= 'z') ||
         name.starts_with("alltraps") || name == "calltrap" || name == "doreti";
}

// Functions in C begin as those in kOnFault do, but do not go on so.
bool is_in_assembly(std::string_view name) {
  return name.find("smap") != std::string_view::npos || name.ends_with("_safe");
}

std::vector<Fixup> on_fault_fixups(const std::vector<Symbol>& symbols) {
  std::vector<sva::Virtual> starts;
  for (const Symbol& symbol : symbols) {
    if (symbol.is_code) {
      starts.push_back(symbol.address);
    }
  }
  std::ranges::sort(starts);
  // Not all of them have a size.
  const auto bytes_of = [&starts](const Symbol& function) -> sva::VirtualRange {
    const auto next = std::ranges::upper_bound(starts, function.address);
    return {.first = function.address,
            .size = function.size != 0 || next == starts.end() ? function.size
                                                               : *next - function.address};
  };
  std::vector<Fixup> fixups;
  for (const Recovery& recovery : kOnFault) {
    const auto handler = std::ranges::find(symbols, recovery.handler, &Symbol::name);
    if (handler == symbols.end()) {
      continue;
    }
    for (const Symbol& symbol : symbols) {
      if (symbol.is_code && symbol.name.starts_with(recovery.site) && is_in_assembly(symbol.name)) {
        fixups.push_back({.sites = bytes_of(symbol), .target = handler->address});
      }
    }
  }
  return fixups;
}

}  // namespace

ControlFlow::ControlFlow(Hardware& hardware, GuestOs& os)
    : KernelFlow(hardware, os),
      gates_(os.symbol("idt0")),
      call_trap_(os.symbol("calltrap")),
      last_iret_(os.symbol("doreti_iret")),
      setjmp_(os.symbol("setjmp")) {}

Naming ControlFlow::naming_of(const Symbol& symbol, bool in_image) const {
  const std::string_view name = symbol.name;
  if (const Role role = role_among(kImageRoles, name);
      in_image && (role != Role::kPlain || is_entry_code(name))) {
    return {.function = name, .is_entry = false, .role = role};
  }
  const Role role = role_among(kDriverRoles, name);
  // The loads that a D program asks for are inlined all over DTrace.
  return {.function = name,
          .role = role == Role::kPlain && name.starts_with("dtrace_") ? Role::kFaultSkipper : role};
}

std::vector<Fixup> ControlFlow::image_fixups() const {
  std::vector<Fixup> fixups = on_fault_fixups(os().kernel().symbols().all());
  for (const Recovery& load : kLoads) {
    const auto site = os().symbol(load.site);
    if (const auto handler = os().symbol(load.handler); site && handler) {
      fixups.push_back({.sites = {.first = *site, .size = 1}, .target = *handler});
    }
  }
  return fixups;
}

std::vector<Fixup> ControlFlow::module_fixups(const LoadedModule& module) const {
  const auto table = os().symbols_of(module);
  return table ? on_fault_fixups(table->read_all(os().address_space())) : std::vector<Fixup>();
}

// The kernel keeps these offsets as constants, for its debugger.
std::vector<sva::Virtual> ControlFlow::thread_stacks() const {
  const auto offset = [this](std::string_view name) -> std::uint64_t {
    return os().read<std::uint32_t>(os().kernel().symbol(name)).value_or(0);
  };
  const auto follow = [this](sva::Virtual pointer) {
    return os().read<sva::Virtual>(pointer).value_or(sva::Virtual());
  };
  const std::uint64_t next_process = offset("proc_off_p_list");
  const std::uint64_t first_thread = offset("proc_off_p_threads");
  const std::uint64_t next_thread = offset("thread_off_td_plist");
  const std::uint64_t pcb = offset("thread_off_td_pcb");
  std::vector<sva::Virtual> stacks;
  std::size_t processes = 0;
  for (sva::Virtual process = follow(os().kernel().symbol("allproc"));
       in_upper_half(process) && ++processes < kMostThreads;
       process = follow(process + next_process)) {
    for (sva::Virtual thread = follow(process + first_thread);
         in_upper_half(thread) && stacks.size() < kMostThreads;
         thread = follow(thread + next_thread)) {
      stacks.push_back(follow(follow(thread + pcb) + kStackInPcb));
    }
  }
  return stacks;
}

bool ControlFlow::may_call(std::span<const sva::Frame> /*frames*/, sva::Virtual from,
                           sva::Virtual target) const {
  return os().image().contains(target) && relays_interrupt(from, gates_, target);
}

// DTrace hands back a breakpoint that is not its own.
bool ControlFlow::may_jump(sva::Virtual from, sva::Virtual target) const {
  return (target == call_trap_ && role_at(from) == Role::kTrapRelay) ||
         KernelFlow::may_jump(from, target);
}

std::optional<std::size_t> ControlFlow::frames_ended(std::span<const sva::Frame> frames,
                                                     sva::Virtual slot, sva::Virtual target) const {
  if (frames.empty()) {
    return std::nullopt;
  }
  return role_at(frames.back().running) == Role::kUnwinder
             ? frames_ended_by_longjmp(frames, slot, target)
             : frames_ended_by_filler(frames, slot, target);
}

// After a VM exit, bhyve makes calls that never return, and then returns to its own caller.
std::optional<std::size_t> ControlFlow::frames_ended_by_filler(std::span<const sva::Frame> frames,
                                                               sva::Virtual slot,
                                                               sva::Virtual target) const {
  const auto own =
      std::ranges::find_if(frames.rbegin(), frames.rend(), [&](const sva::Frame& frame) {
        return role_at(frame.resumes_at) != Role::kPredictorFiller ||
               !may_jump(frame.resumes_at, frame.running);
      });
  const bool is_to_caller = own != frames.rend() && !own->is_interrupt() && own->stack == slot &&
                            own->resumes_at == target;
  return is_to_caller ? std::optional(own - frames.rbegin() + 1) : std::nullopt;
}

// The debugger's longjmp goes back to a call of setjmp, in a function that has not returned.
std::optional<std::size_t> ControlFlow::frames_ended_by_longjmp(std::span<const sva::Frame> frames,
                                                                sva::Virtual slot,
                                                                sva::Virtual target) const {
  if (os().read<std::uint8_t>(target - kCallSize) != 0xe8 ||
      target + static_cast<std::uint64_t>(os().read<std::int32_t>(target - 4).value_or(0)) !=
          setjmp_) {
    return std::nullopt;
  }
  const auto left =
      std::ranges::find_if(frames.rbegin(), frames.rend(), [&](const sva::Frame& frame) {
        return frame.stack == slot && may_jump(frame.resumes_at, target);
      });
  return left == frames.rend() ? std::nullopt : std::optional(left - frames.rbegin() + 1);
}

auto ControlFlow::resumption(const sva::Frame& interrupt, sva::Virtual target,
                             sva::Virtual stack) const -> Resumption {
  const std::uint64_t vector = interrupt.running.value();
  if ((vector == kPageFault || vector == kProtectionFault) && stack == interrupt.stack &&
      role_at(interrupt.resumes_at) == Role::kFaultSkipper &&
      is_one_instruction(interrupt.resumes_at, target)) {
    return Resumption::kFixup;
  }
  // With page-table isolation, a failed IRET's handler also moves to the thread's own stack.
  return KernelFlow::resumption(interrupt, target,
                                interrupt.resumes_at == last_iret_ ? interrupt.stack : stack);
}

}  // namespace monitors::freebsd_guest
