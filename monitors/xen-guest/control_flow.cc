#include "monitors/xen-guest/control_flow.h"

#include <algorithm>
#include <cstdint>
#include <string>
#include <string_view>

namespace monitors::xen_guest {
namespace {

constexpr std::string_view kThunkPrefix = "__x86_indirect_thunk_";
constexpr auto kRegisterNames =
    std::to_array<std::string_view>({"rax", "rcx", "rdx", "rbx", "rsp", "rbp", "rsi", "rdi", "r8",
                                     "r9", "r10", "r11", "r12", "r13", "r14", "r15"});
constexpr std::uint64_t kThunkSize = 32;
constexpr std::uint32_t kEndbr64 = 0xfa1e'0ff3;
constexpr std::uint64_t kUd2Size = 2;

// Of the exception tables and of the tables of WARN and its kin. Each half holds a distance from
// itself.
using TableEntry = std::array<std::int32_t, 2>;

sva::VirtualRange between(const GuestOs& os, std::string_view first, std::string_view end) {
  const auto from = os.symbol(first);
  const auto to = os.symbol(end);
  return from && to > from ? sva::VirtualRange{.first = *from, .size = *to - *from}
                           : sva::VirtualRange{};
}

template <typename Action>
void for_each_entry(const GuestOs& os, sva::VirtualRange table, Action action) {
  for (sva::Virtual place = table.first; table.contains({place, sizeof(TableEntry)});
       place = place + sizeof(TableEntry)) {
    const auto entry = os.read<TableEntry>(place);
    if (!entry) {
      return;
    }
    action(place, *entry);
  }
}

sva::Virtual moved(sva::Virtual place, std::int32_t distance) {
  return place + static_cast<std::uint64_t>(distance);
}

}  // namespace

ControlFlow::ControlFlow(Hardware& hardware, GuestOs& os, const CpuAreas& areas)
    : KernelFlow(hardware, os),
      areas_(areas),
      entry_code_(between(os, "_stextentry", "_etextentry")),
      idle_loop_(os.symbol("idle_loop")),
      exception_handler_(os.symbol("handle_exception")) {
  for (std::size_t i = 0; i < thunks_.size(); ++i) {
    thunks_.at(i) = os.symbol(std::string(kThunkPrefix).append(kRegisterNames.at(i)));
  }
}

bool ControlFlow::starts_with_endbr(std::optional<sva::Virtual> address) const {
  std::uint32_t code = 0;
  return address && os().map().read(*address, std::as_writable_bytes(std::span(&code, 1))) &&
         code == kEndbr64;
}

// A Xen that was built for indirect-branch tracking marks each function whose address is taken.
Naming ControlFlow::naming_of(const Symbol& symbol, bool /*in_image*/) const {
  const std::string_view whole = symbol.name;
  const std::string_view name = whole.substr(0, whole.find(".cold"));
  Role role = Role::kPlain;
  if (name.starts_with(kThunkPrefix)) {
    role = Role::kThunk;
  } else if (name == "__x86_return_thunk") {
    role = Role::kReturnThunk;
  }
  return {.function = name,
          .is_entry = name == whole && role == Role::kPlain && !name.ends_with(".unlikely") &&
                      !entry_code_.contains(symbol.address) &&
                      (starts_with_endbr(symbol.address) || !starts_with_endbr(idle_loop_)),
          .role = role};
}

std::vector<Fixup> ControlFlow::image_fixups() const {
  std::vector<Fixup> fixups;
  const auto add_fixup = [&fixups](sva::Virtual place, TableEntry entry) {
    fixups.push_back({.sites = {.first = moved(place, entry[0]), .size = 1},
                      .target = moved(place + sizeof entry[0], entry[1])});
  };
  for_each_entry(os(), between(os(), "__start___ex_table", "__stop___ex_table"), add_fixup);
  for_each_entry(os(), between(os(), "__start___pre_ex_table", "__stop___pre_ex_table"), add_fixup);
  // The first two kinds go on after their UD2. Only 24 bits are the distance.
  for_each_entry(
      os(), between(os(), "__start_bug_frames", "__stop_bug_frames_1"),
      [&fixups](sva::Virtual place, TableEntry entry) {
        const sva::Virtual site = moved(place, (entry[0] << 8) >> 8);
        fixups.push_back({.sites = {.first = site, .size = 1}, .target = site + kUd2Size});
      });
  return fixups;
}

// The emulators of instructions and of port accesses call what they have just written.
bool ControlFlow::may_call(std::span<const sva::Frame> /*frames*/, sva::Virtual from,
                           sva::Virtual target) const {
  const auto stub = areas_.emulation_stub_around(target);
  const auto caller =
      stub && stub->first == target ? os().kernel().symbols().around(from) : std::nullopt;
  return caller && is_emulator(caller->name);
}

sva::VirtualRange ControlFlow::retpolines() const {
  const auto first = thunks_[sva::kRax];
  const auto last = thunks_[sva::kR15];
  return first && last > first
             ? sva::VirtualRange{.first = *first, .size = *last - *first + kThunkSize}
             : sva::VirtualRange{};
}

sva::Register ControlFlow::retpoline_register(sva::Virtual address) const {
  const auto* const thunk = std::ranges::find_if(
      thunks_, [address](const auto& first) { return first && address - *first < kThunkSize; });
  return thunk == thunks_.end() ? sva::kRsp : static_cast<sva::Register>(thunk - thunks_.begin());
}

std::vector<sva::Virtual> ControlFlow::stack_resets() const {
  std::vector<sva::Virtual> found;
  for (const char* name : {"idle_loop", "continue_pv_domain", "vmx_asm_do_vmentry"}) {
    if (const auto address = os().symbol(name)) {
      found.push_back(*address);
    }
  }
  return found;
}

// A fault in a stub ends its call, at the fix-up for the place that it would have returned to.
std::optional<std::size_t> ControlFlow::frames_ended(std::span<const sva::Frame> frames,
                                                     sva::Virtual slot, sva::Virtual target) const {
  const bool leaves_stub = !frames.empty() && frames.back().stack == slot &&
                           areas_.emulation_stub_around(frames.back().running) &&
                           fixup_for(frames.back().resumes_at) == target;
  return leaves_stub ? std::optional<std::size_t>(1) : std::nullopt;
}

auto ControlFlow::resumption(const sva::Frame& interrupt, sva::Virtual target,
                             sva::Virtual stack) const -> Resumption {
  if (interrupt.running.value() >= kExceptions || interrupt.running.value() == kNmi) {
    return Resumption::kForbidden;
  }
  if (areas_.emulation_stub_around(interrupt.resumes_at) && stack == interrupt.stack) {
    return Resumption::kReturn;
  }
  // When an IRET to a guest faults, the error is pushed and handled as the guest's own.
  const sva::Virtual expected = interrupt.stack - (target == exception_handler_ ? kSlotSize : 0);
  return stack == expected && fixup_for(interrupt.resumes_at) == target ? Resumption::kFixup
                                                                        : Resumption::kForbidden;
}

}  // namespace monitors::xen_guest
