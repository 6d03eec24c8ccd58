// Makes a kernel thread call functions of its own kernel, from a probe.
//
// The thread is sent to an indirect call that the kernel's code already has, and a probe on the
// next instruction takes it back. So the guest itself pushes the return address, no code or stack
// is written from outside, and a shadow stack sees an ordinary call and return. In between, the
// thread may sleep, be preempted or change CPUs: its stack pointer tells it from the others.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string_view>

#include "monitors/guest_os.h"
#include "monitors/hooks.h"

namespace monitors {

// Where a thread was taken from. The flags must be dead there, as they are around a call.
struct Detour {
  sva::Virtual address;
  std::array<std::uint64_t, 16> registers = {};

  static Detour from(const sva::Instruction& instruction) {
    return {.address = instruction.address, .registers = instruction.registers};
  }
  sva::Virtual stack() const { return sva::Virtual(registers[sva::kRsp]); }
};

// The instructions after the direct calls of `callee` in `caller`. Throws sva::CannotArm if none.
std::vector<sva::Virtual> returns_from(const GuestOs& os, std::string_view callee,
                                       std::string_view caller);

class CallInjector {
 public:
  // `stack` is the one that the call was made with. It may be that of a thread on other business.
  using Returned = std::function<void(sva::Virtual stack, std::uint64_t result)>;

  // Borrows the call and the return of `host`, a function that calls through a register. Throws
  // sva::CannotArm if it has none.
  CallInjector(Hardware& hardware, const GuestOs& os, std::string_view host, Returned returned);

  // These are for probes, and take the place of the probed instruction.
  void call(sva::Virtual stack, sva::Virtual function,
            std::initializer_list<std::uint64_t> arguments);
  // The probes of that instruction then run again.
  void resume(const Detour& detour);
  // From the first instruction of a function: its caller gets this result, and it never runs.
  void skip_function(const Detour& entry, std::int64_t result);

 private:
  void go_to(sva::Virtual address, const std::array<std::uint64_t, 16>& registers);

  Hardware& hardware_;
  sva::Virtual call_;
  sva::Register target_ = sva::kRax;
  sva::Virtual return_;
  Hooks hooks_;
};

}  // namespace monitors
