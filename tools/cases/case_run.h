// Runs a case's guest once. A process can hold only one machine, so each run is a child process.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "cpu-model/clock.h"
#include "cpu-model/engine.h"
#include "emulator/store/log_reader.h"
#include "tools/cases/initrd.h"
#include "tools/cases/test_case.h"

namespace tools {

// When the guest ended a line of output.
struct LineEnd {
  Seconds host_time = {};
  Seconds cpu_time = {};  // of the thread that runs the guest
  cpu::Steps instruction = 0;
  std::uint64_t cache_misses = 0;
};

struct CaseRun {
  ExitStatus status = ExitStatus::kClean;
  std::string console = {};   // byte for byte
  std::string messages = {};  // the emulator's stderr
  std::vector<LineEnd> line_ends = {};
  std::optional<emulator::store::RunEnd> end = std::nullopt;  // none if the emulator gave up
  std::vector<emulator::store::LoggedViolation> violations = {};
  emulator::store::RunId id = {};
  std::string terminal = {};  // all that the trusted one was shown
};

// Its files, and its commands as /autorun.
std::vector<GuestFile> files_of(const TestCase& test);

// `settings` stand in for the case's own. Without a log in them, a temporary one is used. Throws
// Interrupted on a signal, once the child has ended. The calling process must have no threads.
CaseRun run_case(const TestCase& test, RunSettings settings);
// The same for several, to compare their times. They run in short turns, and begin each of their
// commands together. A time-out counts the turns of all.
std::vector<CaseRun> run_cases_by_turns(const std::vector<TestCase>& tests);
// Repeats a run from its log, which it leaves as it is. The status is that of `sva-emu replay`.
CaseRun replay_case(const RunSettings& settings, emulator::store::RunId run, cpu::Engine engine);

}  // namespace tools
