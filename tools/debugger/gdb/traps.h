// Breakpoints and watchpoints. They are probes and watches, so the guest cannot tell that they
// exist.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <map>
#include <vector>

#include "tools/debugger/guest_view.h"

namespace tools::debugger::gdb {

struct Trap {
  // As the protocol numbers them.
  enum class Kind : std::uint8_t { kBreakpoint, kHardwareBreakpoint, kWrite, kRead, kAccess };

  Kind kind = Kind::kBreakpoint;
  sva::Virtual address = {};
  std::uint64_t size = 0;

  bool is_watchpoint() const { return kind >= Kind::kWrite; }
  auto operator<=>(const Trap&) const = default;
};

class Traps {
 public:
  // Both are called in mid-step: before the instruction, and during the access.
  struct Events {
    std::function<void()> breakpoint;
    std::function<void(const Trap&, const cpu::Requester&)> watchpoint;
  };

  Traps(const GuestView& guest, Events events);
  ~Traps();

  // A watchpoint follows the RAM that this CPU now sees at the address, through any mapping and
  // for devices too. False if there is none, or there are too many traps.
  bool insert(const Trap& trap, cpu::CpuIndex cpu);
  void remove(const Trap& trap) { wanted_.erase(trap); }
  void clear() { wanted_.clear(); }
  // Changes take effect here. GDB removes and inserts every trap at each stop, and doing the same
  // to probes would throw compiled code away.
  void apply();

 private:
  static cpu::Verdict on_probe(void* traps, const cpu::ProbeEvent* event);
  void on_access(const emulator::MemoryAccess& access) const;

  const GuestView& guest_;
  Events events_;
  std::map<Trap, std::vector<sva::PhysicalRange>> wanted_;
  std::map<sva::Virtual, cpu::ProbeId> probes_;
  emulator::WatcherId reads_;
  emulator::WatcherId writes_;
};

}  // namespace tools::debugger::gdb
