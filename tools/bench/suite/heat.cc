#include "tools/bench/suite/heat.h"

#include <fmt/core.h>

#include <algorithm>
#include <deque>
#include <stdexcept>
#include <utility>

#include "emulator/input/stop_signals.h"
#include "tools/exit_status.h"
#include "tools/files.h"
#include "tools/output.h"
#include "tools/text.h"

namespace tools::suite {
namespace {

namespace fs = std::filesystem;

// Long enough that refilling the host's caches is lost in it.
constexpr std::chrono::milliseconds kTurn(50);

class Runner {
 public:
  Runner(const Contender& contender, const Guest& guest, const HeatRules& rules)
      : contender_(contender),
        rules_(rules),
        process_(launch_of(contender, guest, rules.seed, folder_.path()), folder_ / "messages") {
    fs::create_directory(cache_in(folder_.path()));
    if (contender.is_warm && fs::exists(kept_cache())) copy(kept_cache(), cache_in(folder_.path()));
  }

  // In one piece, because the kernel measures its clocks against each other.
  void boot() {
    if (contender_.program == Contender::Program::kBochs) start_at("loaded");
    reach("booted", rules_.timeout);
    stop_clock(std::string(kBoot));
  }

  void start_at(const std::string& milestone) {
    started_ = process_.times();
    reach(milestone, rules_.timeout);
    started_ = process_.times();
  }

  bool has_ended(const std::string& workload) const { return result_.times.contains(workload); }

  void take_turn(const std::string& workload) {
    if (reach("end " + workload, kTurn)) stop_clock(workload);
  }

  // sva-emu must end by itself: its status tells of the policies, and it has a cache to write.
  // So must a QEMU with a plugin, which then has its say.
  Result finish() {
    start_at("finished");
    if (contender_.program == Contender::Program::kSvaEmu || !contender_.options.empty()) {
      process_.run(rules_.timeout, [](std::string_view) { return false; });
      const int status = process_.exit_status().value_or(-1);
      if (status == static_cast<int>(ExitStatus::kFindings) && rules_.allows_violations) {
        say(fmt::format("warning: {} logged violations", contender_.name));
      } else if (status != 0) {
        fail("did not end cleanly");
      }
    }
    if (contender_.is_warm && !fs::exists(kept_cache()))
      copy(cache_in(folder_.path()), kept_cache());
    result_.messages = read_file(folder_ / "messages");
    return std::move(result_);
  }

  const Result& result() const { return result_; }

 private:
  static void copy(const fs::path& from, const fs::path& to) {
    fs::copy(from, to, fs::copy_options::recursive);
  }

  fs::path kept_cache() const { return rules_.caches / contender_.name; }

  bool reach(const std::string& milestone, Seconds longest) {
    Progress& progress = result_.progress;
    const auto is_over = [&] { return progress.has_said(milestone) || !progress.wrong().empty(); };
    if (!is_over()) {
      process_.run(longest, [&](std::string_view console) {
        progress.append(console);
        return is_over();
      });
    }
    if (!progress.wrong().empty()) fail("got " + progress.wrong() + " wrong");
    if (progress.has_said(milestone)) return true;
    if (process_.exit_status()) fail(fmt::format("ended before '{}'", milestone));
    if ((process_.times() - started_).host >= rules_.timeout) {
      fail(fmt::format("did not reach '{}' in {} s", milestone, rules_.timeout.count()));
    }
    return false;
  }

  void stop_clock(const std::string& workload) {
    result_.times[workload] = process_.times() - started_;
    result_.overhead = std::max(result_.overhead, process_.take_peak_overhead(kMebibytes << 20));
  }

  [[noreturn]] void fail(const std::string& what) const {
    for (const std::string& line : result_.progress.other_lines()) say("console: " + line);
    for (const std::string& line : split(trim(read_file(folder_ / "messages")), '\n')) {
      if (!line.empty()) say(contender_.name + ": " + line);
    }
    throw std::runtime_error(fmt::format("{} {}", contender_.name, what));
  }

  const Contender& contender_;
  const HeatRules& rules_;
  ScratchFolder folder_;
  HostProcess process_;
  Times started_;
  Result result_;
};

void race(std::deque<Runner>& runners, const std::string& workload) {
  for (Runner& runner : runners) runner.start_at("begin " + workload);
  const auto has_ended = [&](const Runner& runner) { return runner.has_ended(workload); };
  while (!std::ranges::all_of(runners, has_ended)) {
    for (Runner& runner : runners) {
      if (!has_ended(runner)) runner.take_turn(workload);
    }
  }
}

}  // namespace

std::vector<Result> run_heat(std::span<const Contender> contenders, const Guest& guest,
                             const HeatRules& rules) {
  const emulator::StopSignals signals;
  std::deque<Runner> runners;
  const auto tell_of = [&](const std::string& workload) {
    std::vector<std::string> parts;
    for (std::size_t i = 0; i < runners.size(); ++i) {
      const Times& times = runners[i].result().times.at(workload);
      parts.push_back(fmt::format("{} {:.2f} s (CPU {:.2f}+{:.2f})", contenders[i].name,
                                  times.host.count(), times.guest_cpu.count(),
                                  std::max(0.0, times.other_cpu.count())));
    }
    say(fmt::format("{}, {}: {}", rules.label, workload, join(parts, ", ")));
  };

  for (const Contender& contender : contenders)
    runners.emplace_back(contender, guest, rules).boot();
  tell_of(std::string(kBoot));
  for (const std::string& workload : guest.workloads) {
    race(runners, workload);
    tell_of(workload);
  }

  std::vector<Result> results;
  for (Runner& runner : runners) results.push_back(runner.finish());
  for (const std::string& workload : guest.workloads) {
    for (std::size_t i = 0; i < results.size(); ++i) {
      const auto& theirs = results[i].progress.results();
      if (!theirs.contains(workload)) {
        throw std::runtime_error(fmt::format("{} never checked {}", contenders[i].name, workload));
      }
      if (theirs.at(workload) != results.front().progress.results().at(workload)) {
        throw std::runtime_error(fmt::format("{} and {} differ in the result of {}",
                                             contenders.front().name, contenders[i].name,
                                             workload));
      }
    }
  }
  return results;
}

}  // namespace tools::suite
