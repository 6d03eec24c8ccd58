// What can follow GDB's `monitor`.
#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "tools/debugger/guest_view.h"
#include "tools/run/replay.h"

namespace tools::debugger::gdb {

// What those commands can change.
struct Wishes {
  bool stop_at_violations = true;
  std::optional<cpu::Steps> destination = std::nullopt;  // of the next command that runs the guest
};

// Gives lines that are safe for a terminal. `replay` is null in a live run.
std::string run_monitor_command(std::string_view line, const GuestView& guest, cpu::CpuIndex cpu,
                                const Replay* replay, Wishes& wishes);

}  // namespace tools::debugger::gdb
