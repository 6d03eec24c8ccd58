#include "tools/debugger/gdb/traps.h"

#include <algorithm>
#include <set>
#include <utility>

namespace tools::debugger::gdb {
namespace {

using emulator::MemoryAccess;

constexpr std::size_t kMostTraps = 1000;
constexpr std::uint64_t kLargestWatchpoint = 1 << 20;

bool sees(const Trap& trap, cpu::Access access) {
  return trap.kind == Trap::Kind::kAccess ||
         trap.kind == (access == cpu::Access::kWrite ? Trap::Kind::kWrite : Trap::Kind::kRead);
}

}  // namespace

Traps::Traps(const GuestView& guest, Events events)
    : guest_(guest),
      events_(std::move(events)),
      reads_(guest.machine().memory().add_watcher({.allow =
                                                       [this](const MemoryAccess& read) {
                                                         on_access(read);
                                                         return true;
                                                       }})),
      writes_(guest.machine().memory().add_watcher(
          {.written = [this](const MemoryAccess& write) { on_access(write); }})) {}

Traps::~Traps() {
  clear();
  apply();
}

bool Traps::insert(const Trap& trap, cpu::CpuIndex cpu) {
  if (wanted_.size() >= kMostTraps || trap.size > kLargestWatchpoint) return false;
  std::vector<sva::PhysicalRange> frames;
  if (trap.is_watchpoint()) {
    frames = guest_.frames_of(cpu, {trap.address, trap.size});
    if (frames.empty()) return false;
  }
  wanted_[trap] = std::move(frames);
  return true;
}

void Traps::apply() {
  emulator::MemoryGate& memory = guest_.machine().memory();
  memory.unwatch_all(reads_);
  memory.unwatch_all(writes_);
  std::set<sva::Virtual> breakpoints;
  for (const auto& [trap, frames] : wanted_) {
    if (!trap.is_watchpoint()) breakpoints.insert(trap.address);
    for (const auto& [first, size] : frames) {
      const cpu::Physical place(first.value());
      if (sees(trap, cpu::Access::kRead))
        memory.watch(reads_, place, size, emulator::Watch::kReads);
      if (sees(trap, cpu::Access::kWrite)) {
        memory.watch(writes_, place, size, emulator::Watch::kWrites);
      }
    }
  }

  std::erase_if(probes_, [&](const auto& probe) {
    if (breakpoints.erase(probe.first) != 0) return false;
    guest_.processors().remove_probe(probe.second);
    return true;
  });
  for (const sva::Virtual address : breakpoints) {
    probes_[address] = guest_.processors().add_probe(
        {.filter = {.address = cpu::Virtual(address.value()), .context = cpu::VmxContext::kAny},
         .function = &Traps::on_probe,
         .state = this});
  }
}

cpu::Verdict Traps::on_probe(void* traps, const cpu::ProbeEvent* /*event*/) {
  static_cast<Traps*>(traps)->events_.breakpoint();
  return cpu::Verdict::kAllow;
}

void Traps::on_access(const MemoryAccess& access) const {
  const sva::PhysicalRange accessed = {sva::Physical(access.address.value()), access.bytes.size()};
  const auto touched = [&](const sva::PhysicalRange& bytes) {
    return bytes.contains(accessed.first) || accessed.contains(bytes.first);
  };
  for (const auto& [trap, frames] : wanted_) {
    if (sees(trap, access.access) && std::ranges::any_of(frames, touched)) {
      return events_.watchpoint(trap, access.who);
    }
  }
}

}  // namespace tools::debugger::gdb
