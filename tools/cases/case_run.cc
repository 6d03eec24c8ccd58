#include "tools/cases/case_run.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <csignal>
#include <cstdint>
#include <ctime>
#include <deque>
#include <fstream>
#include <functional>
#include <system_error>
#include <thread>
#include <utility>

#include "cpu-model/cache.h"
#include "emulator/input/stop_signals.h"
#include "tools/cases/case_routing.h"
#include "tools/cases/script_player.h"
#include "tools/cases/transcript.h"
#include "tools/cases/turns.h"
#include "tools/files.h"
#include "tools/run/copies.h"
#include "tools/run/guest_run.h"
#include "tools/run/replay.h"

namespace tools {
namespace {

namespace fs = std::filesystem;
namespace store = emulator::store;

// What the child leaves in the scratch folder.
constexpr std::string_view kConsole = "console";
constexpr std::string_view kTerminal = "terminal";
constexpr std::string_view kMessages = "messages";
constexpr std::string_view kLineEnds = "line-ends";
constexpr std::string_view kRunId = "run-id";

void add_files(const TestCase& test, RunSettings& settings) {
  fs::path& initrd = settings.machine.initrd;
  const std::vector<GuestFile> files = files_of(test);
  if (files.empty()) return;
  std::string contents = initrd.empty() ? "" : read_file(initrd);
  append_files(contents, files);
  if (!settings.copies) settings.copies = std::make_shared<Copies>();
  initrd = settings.copies->add("initrd", emulator::text_bytes(contents));
}

Seconds thread_cpu_time() {
  timespec time = {};
  clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

ExitStatus play(const TestCase& test, RunSettings settings, const ScratchFolder& scratch,
                Pace& pace) {
  std::ofstream console(scratch / kConsole, std::ios::binary);
  std::ofstream line_ends(scratch / kLineEnds);
  const Seconds began = pace.now();
  PlainText printed;
  settings.routing.terminal = scripted_terminal(test.terminal, scratch / kTerminal);
  GuestRun guest(settings);
  write_file(scratch / kRunId, std::to_string(static_cast<std::int64_t>(guest.id())));
  guest.machine().observe_output([&](std::string_view output) {
    console << output;
    const std::size_t seen = printed.text().size();
    printed.append(output);
    const std::string marker = command_marker(pace.milestones());
    if (printed.text().find(marker, seen - std::min(seen, marker.size())) != std::string::npos) {
      pace.pass_milestone();
    }
    for (auto lines = std::ranges::count(output, '\n'); lines > 0; --lines) {
      const Seconds time = pace.now() - began;
      cpu::Cache* cache = guest.machine().processors().cache();
      line_ends << fmt::format("{} {} {} {}\n", time.count(), thread_cpu_time().count(),
                               guest.machine().position(), cache != nullptr ? cache->misses() : 0);
      console.flush();
    }
  });
  ScriptPlayer player(test.script);
  const ExitStatus status = guest.run(player);
  if (!console.flush() || !line_ends.flush()) {
    throw std::runtime_error("cannot keep the guest's output in " + scratch.path().string());
  }
  return status;
}

// What the policies find goes to a log in the scratch folder, to be read as a run's would be.
ExitStatus repeat(const ReplayOptions& options, const ScratchFolder& scratch) {
  Replay replay(options);
  store::RunLog log(scratch / kDefaultLog, replay.source().start);
  write_file(scratch / kRunId, std::to_string(static_cast<std::int64_t>(log.id())));
  Recorder recorder(log);
  replay.report_to(recorder);
  std::string console;
  replay.on_output([&](std::string_view output) { console += output; });
  if (replay.run_to(replay.end()) != Replay::Stop::kEnded) return ExitStatus::kUnfinished;
  replay.monitor().finish();
  log.finish({replay.position(), replay.machine().state_digest(), "replayed"});
  write_file(scratch / kConsole, console);
  return ExitStatus::kClean;
}

[[noreturn]] void be_child(const std::function<ExitStatus()>& work, const ScratchFolder& scratch) {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  dup2(open((scratch / kMessages).c_str(), O_WRONLY | O_CLOEXEC), STDERR_FILENO);
  try {
    _exit(static_cast<int>(work()));
  } catch (const std::exception& error) {
    _exit(static_cast<int>(report_error(error)));
  }
}

int wait_for(pid_t child) {
  int status = 0;
  bool told = false;
  while (waitpid(child, &status, WNOHANG) == 0) {
    if (!told && emulator::StopSignals::received()) told = kill(child, SIGTERM) == 0;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  if (const auto signal = emulator::StopSignals::received()) {
    throw Interrupted("interrupted by " + *signal);
  }
  return status;
}

void read_log(const fs::path& log, store::RunId id, CaseRun& run) {
  const store::LogReader reader(log);
  run.id = id;
  run.violations = reader.violations({.run = id});
  for (const store::LoggedRun& logged : reader.runs()) {
    if (logged.id == id && logged.end && !logged.end->state_digest.empty()) run.end = logged.end;
  }
}

CaseRun collect(int wait_status, const fs::path& log, const ScratchFolder& scratch) {
  CaseRun run = {.console = read_file(scratch / kConsole),
                 .messages = read_file(scratch / kMessages),
                 .terminal = read_file(scratch / kTerminal)};
  std::ifstream line_ends(scratch / kLineEnds);
  double seconds = 0;
  double cpu_seconds = 0;
  std::uint64_t misses = 0;
  for (cpu::Steps instruction = 0; line_ends >> seconds >> cpu_seconds >> instruction >> misses;) {
    run.line_ends.push_back({Seconds(seconds), Seconds(cpu_seconds), instruction, misses});
  }
  if (std::int64_t id = 0; std::ifstream(scratch / kRunId) >> id) {
    read_log(log, store::RunId{id}, run);
  }
  if (WIFEXITED(wait_status)) {
    run.status = static_cast<ExitStatus>(WEXITSTATUS(wait_status));
  } else {
    run.status = ExitStatus::kEmulatorFailed;
    run.end.reset();
    run.messages += fmt::format("sva-emu: killed by signal {}\n", WTERMSIG(wait_status));
  }
  return run;
}

pid_t start_child(const std::function<ExitStatus()>& work, const ScratchFolder& scratch) {
  for (const std::string_view name : {kConsole, kMessages, kTerminal})
    write_file(scratch / name, "");
  const pid_t child = fork();
  if (child < 0) throw std::system_error(errno, std::generic_category(), "cannot start a run");
  if (child == 0) be_child(work, scratch);
  return child;
}

class StartedCase {
 public:
  StartedCase(const TestCase& test, RunSettings settings) : settings_(std::move(settings)) {
    if (settings_.log.empty()) settings_.log = scratch_ / kDefaultLog;
    add_files(test, settings_);
    child_ = start_child([&] { return play(test, settings_, scratch_, pace_); }, scratch_);
  }

  Runner runner() { return {.child = child_, .pace = &pace_}; }
  CaseRun finish() { return collect(wait_for(child_), settings_.log, scratch_); }

 private:
  ScratchFolder scratch_;
  RunSettings settings_;
  Pace pace_;
  pid_t child_ = 0;
};

}  // namespace

std::vector<GuestFile> files_of(const TestCase& test) {
  std::vector<GuestFile> files;
  files.reserve(test.files.size() + 1);
  for (const auto& [in_guest, on_host] : test.files) {
    files.push_back({in_guest, fs::status(on_host).permissions(), read_file(on_host)});
  }
  if (!test.commands.empty()) {
    files.push_back({"/autorun", fs::perms::owner_all, autorun_script(test.commands)});
  }
  return files;
}

CaseRun run_case(const TestCase& test, RunSettings settings) {
  const emulator::StopSignals signals;
  return StartedCase(test, std::move(settings)).finish();
}

std::vector<CaseRun> run_cases_by_turns(const std::vector<TestCase>& tests) {
  const emulator::StopSignals signals;
  std::deque<StartedCase> cases;
  std::vector<Runner> runners;
  for (const TestCase& test : tests) {
    runners.push_back(cases.emplace_back(test, test.settings).runner());
  }
  take_turns(runners);
  std::vector<CaseRun> runs;
  for (StartedCase& started : cases) runs.push_back(started.finish());
  return runs;
}

CaseRun replay_case(const RunSettings& settings, store::RunId run, cpu::Engine engine) {
  const emulator::StopSignals signals;
  const ScratchFolder scratch;
  const ReplayOptions options = {
      .log = settings.log, .run = run, .engine = engine, .observers = settings.policies};
  const pid_t child = start_child([&] { return repeat(options, scratch); }, scratch);
  return collect(wait_for(child), scratch / kDefaultLog, scratch);
}

}  // namespace tools
