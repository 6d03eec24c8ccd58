// `--gdb PORT`. Both functions wait for GDB, with the guest standing before an instruction.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "tools/debugger/gdb/connection.h"
#include "tools/run/guest_run.h"
#include "tools/run/replay.h"

namespace tools {
class OptionParser;
}

namespace tools::debugger::gdb {

void add_gdb_option(OptionParser& parser, const std::string& help,
                    std::optional<std::uint16_t>& port);

// In place of GuestRun::run. Forwards only. The guest runs on when GDB detaches.
ExitStatus debug_live(GuestRun& run, emulator::Console& console, Connection& connection);

// From `position`, in both directions, until GDB goes. The replay must stand at its start.
void debug_replay(Replay& replay, cpu::Steps position, Connection& connection,
                  const std::function<void()>& flush_output);

}  // namespace tools::debugger::gdb
