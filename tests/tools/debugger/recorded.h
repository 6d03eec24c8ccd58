// A bare-metal kernel, run once in this process and recorded in a temporary log.
#pragma once

#include <filesystem>
#include <string>

#include "emulator/input/scripted_console.h"
#include "tools/files.h"
#include "tools/run/guest_run.h"
#include "tools/run/replay.h"

namespace tools::debugger {

inline emulator::MachineOptions bare_metal(const std::string& name, unsigned cpus) {
  // This program is in the build folder's tests/tools.
  const auto tests = std::filesystem::read_symlink("/proc/self/exe").parent_path().parent_path();
  return {.kernel = tests / "bare-metal" / (name + ".elf"),
          .memory_bytes = 32 << 20,
          .processors = {.count = cpus, .engine = {.engine = cpu::Engine::kInterpreter}}};
}

struct Recorded {
  Recorded(const std::string& kernel, unsigned cpus) {
    GuestRun run({.machine = bare_metal(kernel, cpus), .seed = 1, .log = options.log});
    emulator::ScriptedConsole console({});
    run.run(console);
  }

  ScratchFolder folder;
  ReplayOptions options = {.log = folder / "log.db", .engine = cpu::Engine::kInterpreter};
};

}  // namespace tools::debugger
