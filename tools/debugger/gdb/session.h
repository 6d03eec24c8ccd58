// Answers GDB's packets while the guest stands still. Each CPU is a thread, numbered from 1. No
// packet changes the guest: a write to memory or a register is refused, since the recording would
// not have it.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "tools/debugger/gdb/libraries.h"
#include "tools/debugger/gdb/monitor_commands.h"
#include "tools/debugger/gdb/traps.h"

namespace tools::debugger::gdb {

struct Stop {
  enum class Reason : std::uint8_t {
    kStep,
    kBreakpoint,
    kWatchpoint,
    kInterrupt,
    kViolation,
    kArrival,  // after `monitor goto`
    kStartOfRecording,
    kEndOfRecording,
  };

  Reason reason = Reason::kStep;
  cpu::CpuIndex cpu = 0;
  Trap watchpoint = {};
  std::string message = {};  // a line for the user
};

struct Resume {
  enum class Kind : std::uint8_t {
    kContinue,
    kStep,
    kContinueBackwards,
    kStepBackwards,
    kDetach,
    kKill,
  };

  Kind kind = Kind::kContinue;
  cpu::CpuIndex cpu = 0;  // that steps
  // GDB means the others to stand still. They cannot, but it must not hear of them.
  bool alone = false;
};

class Session {
 public:
  struct Answer {
    std::vector<std::string> packets = {};
    std::optional<Resume> resume = std::nullopt;
  };

  // `replay` is null in a live run.
  Session(const GuestView& guest, Traps& traps, const Replay* replay)
      : guest_(guest), traps_(traps), replay_(replay), libraries_(guest) {}

  Answer answer(std::string_view packet);
  // The packets that tell GDB of a stop.
  std::vector<std::string> report(const Stop& stop);
  // One that makes GDB read the list of libraries again and then resume, if the list has changed.
  std::optional<std::string> report_libraries(cpu::CpuIndex cpu);

  Wishes& wishes() { return wishes_; }

 private:
  std::optional<Resume> parse_resume(Fields packet) const;
  std::string reply_to(Fields packet);
  std::string reply_to_query(Fields packet);
  std::string transfer(Fields packet);
  std::string read_memory(Fields packet) const;
  std::string select_thread(Fields packet);
  std::string change_trap(Fields packet, bool insert);
  std::optional<cpu::CpuIndex> cpu_of(std::string_view thread) const;

  const GuestView& guest_;
  Traps& traps_;
  const Replay* replay_;
  Libraries libraries_;
  Wishes wishes_;
  std::string libraries_told_;
  cpu::CpuIndex selected_ = 0;  // for registers and memory
  std::optional<cpu::CpuIndex> stepping_;
  // GDB names no thread for a monitor command, and seldom for a step back. The one that it last
  // spoke of is the user's.
  cpu::CpuIndex mentioned_ = 0;
};

}  // namespace tools::debugger::gdb
