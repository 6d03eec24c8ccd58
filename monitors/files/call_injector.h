// Makes a kernel thread call functions of its own kernel, from a probe.
//
// The thread is sent to an indirect call that the kernel's code already has, and a probe on the
// next instruction takes it back. So the guest itself pushes the return address, no code is written
// from outside, and a shadow stack sees an ordinary call and return. In between, the thread may
// sleep, be preempted or change CPUs: its stack pointer tells it from the others.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <span>
#include <string_view>

#include "monitors/files/kernel_code.h"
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
  // Just after a call: as if it had given this.
  Detour with_result(std::int64_t result) const {
    Detour changed = *this;
    changed.registers[sva::kRax] = static_cast<std::uint64_t>(result);
    return changed;
  }
};

class CallInjector {
 public:
  // `stack` is the one that the call was made with. It may be that of a thread on other business.
  using Returned = std::function<void(sva::Virtual stack, std::uint64_t result)>;

  // Borrows the call and the return of `host`, a function that calls through a register. Throws
  // sva::CannotArm if it has none.
  CallInjector(Hardware& hardware, const GuestOs& os, std::string_view host, Returned returned);

  // These are for probes, and take the place of the probed instruction. Arguments after the sixth
  // are written at `stack`, so the caller must have left room there.
  void call(sva::Virtual stack, sva::Virtual function,
            std::initializer_list<std::uint64_t> arguments);
  // The probes of that instruction then run again.
  void resume(const Detour& detour);
  // From the first instruction of a function: its caller gets this result, and it never runs.
  void skip_function(const Detour& entry, std::int64_t result);

  // For what a call needs in memory. The kernel chose the address, so the write is put to the other
  // policies as one of its own.
  void write(sva::Virtual address, std::span<const std::byte> data);

 private:
  void go_to(sva::Virtual address, const std::array<std::uint64_t, 16>& registers);

  Hardware& hardware_;
  const GuestOs& os_;
  IndirectCall borrowed_;
  Hooks hooks_;
};

}  // namespace monitors
