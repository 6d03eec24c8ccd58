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

constexpr auto kRoles = std::to_array<std::pair<std::string_view, Role>>({
    {"cpu_switch", Role::kSwitch},
    {"cpu_throw", Role::kLastSwitch},
    {"fork_trampoline", Role::kThreadStart},
    {"longjmp", Role::kUnwinder},
});

struct Recovery {
  std::string_view site;
  std::string_view handler;
};

// What the functions whose names start so put in pcb_onfault. The first that matches counts.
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

// Such as Xpage and Xfast_syscall.
bool is_gate(std::string_view name) {
  return name.size() > 1 && name[0] == 'X' && name[1] >= 'a' && name[1] <= 'z';
}

}  // namespace

ControlFlow::ControlFlow(Hardware& hardware, GuestOs& os)
    : KernelFlow(hardware, os),
      last_iret_(os.symbol("doreti_iret")),
      setjmp_(os.symbol("setjmp")) {}

Naming ControlFlow::naming_of(const Symbol& symbol, bool in_image) const {
  const auto known =
      std::ranges::find(kRoles, symbol.name, &std::pair<std::string_view, Role>::first);
  const Role role = in_image && known != kRoles.end() ? known->second : Role::kPlain;
  return {.function = symbol.name,
          .is_entry = role == Role::kPlain && !(in_image && is_gate(symbol.name)),
          .role = role};
}

std::vector<Fixup> ControlFlow::image_fixups() const {
  std::vector<Symbol> functions = os().kernel().symbols().all();
  std::erase_if(functions, [](const Symbol& symbol) { return !symbol.is_code; });
  std::vector<Fixup> fixups;
  for (std::size_t i = 0; i < functions.size(); ++i) {
    const Symbol& function = functions[i];
    const auto recovery = std::ranges::find_if(kOnFault, [&function](const Recovery& each) {
      return function.name.starts_with(each.site);
    });
    // Functions in C have such names too.
    if (recovery == kOnFault.end() ||
        (function.name.find("smap") == std::string::npos && !function.name.ends_with("_safe"))) {
      continue;
    }
    const auto next = std::ranges::upper_bound(functions, function.address, {}, &Symbol::address);
    if (const auto handler = os().symbol(recovery->handler); handler && next != functions.end()) {
      fixups.push_back(
          {.sites = {.first = function.address, .size = next->address - function.address},
           .target = *handler});
    }
  }
  for (const Recovery& load : kLoads) {
    const auto site = os().symbol(load.site);
    if (const auto handler = os().symbol(load.handler); site && handler) {
      fixups.push_back({.sites = {.first = *site, .size = 1}, .target = *handler});
    }
  }
  return fixups;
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

bool ControlFlow::may_call(std::span<const sva::Frame> /*frames*/, sva::Virtual /*from*/,
                           sva::Virtual /*target*/) const {
  return false;
}

// The debugger's longjmp goes back to a call of setjmp, in a function that has not returned.
std::optional<std::size_t> ControlFlow::frames_ended(std::span<const sva::Frame> frames,
                                                     sva::Virtual slot, sva::Virtual target) const {
  if (frames.empty() || role_at(frames.back().running) != Role::kUnwinder ||
      os().read<std::uint8_t>(target - kCallSize) != 0xe8 ||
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

// With page-table isolation, a failed IRET's handler also moves to the thread's own stack.
auto ControlFlow::resumption(const sva::Frame& interrupt, sva::Virtual target,
                             sva::Virtual stack) const -> Resumption {
  return KernelFlow::resumption(interrupt, target,
                                interrupt.resumes_at == last_iret_ ? interrupt.stack : stack);
}

}  // namespace monitors::freebsd_guest
