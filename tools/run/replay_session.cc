#include "tools/run/replay_session.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "tools/output.h"
#include "tools/run/recipe.h"
#include "tools/run/summary.h"
#include "tools/text.h"
#include "tools/violation_listing.h"

namespace tools {

namespace store = emulator::store;

ReplaySession::ReplaySession(const ReplayOptions& options, std::string command, bool log_findings)
    : replay_(options),
      observers_(log_findings ? options.observers : std::vector<PolicyChoice>()),
      symbols_(options.symbols),
      command_(std::move(command)) {
  replay_.on_output([this](std::string_view text) { output_ += text; });
  replay_.on_heartbeat([this] { flush_output(); });
  replay_.on_violation([this](std::string_view policy, std::string_view /*rule*/) {
    findings_ += std::ranges::count(observers_, policy, &PolicyChoice::name);
    say_recorded_violations();
  });
}

// Not before it is needed, so that bad usage leaves no trace.
void ReplaySession::open_log() {
  if (log_ || observers_.empty()) return;
  store::RunStart start = replay_.source().start;
  start.command = command_;
  start.policies = names_of(observers_);
  start.replay_of = replay_.source().id;
  log_.emplace(replay_.settings().log, start,
               recipe_of_observers({.policies = observers_, .symbols = symbols_}));
  log_relaxations(observers_, *log_);
  recorder_.emplace(*log_).before_saying([this] { flush_output(); });
  replay_.report_to(*recorder_);
}

void ReplaySession::flush_output() {
  if (output_.empty()) return;
  note_console_output(output_);
  print(std::exchange(output_, {}));
}

void ReplaySession::say_recorded_violations() {
  const std::vector<store::LoggedViolation>& rows = replay_.violations();
  while (violations_said_ < rows.size() &&
         rows[violations_said_].violation.instruction <= replay_.position()) {
    const store::LoggedViolation& row = rows[violations_said_++];
    // An observer of the same name has said it already.
    if (std::ranges::count(observers_, row.violation.policy, &PolicyChoice::name) != 0) continue;
    flush_output();
    start_line();
    say(as_line(row));
  }
}

void ReplaySession::run_to(cpu::Steps target) {
  open_log();
  try {
    const Replay::Stop stop = replay_.run_to(target);
    flush_output();
    ended_ = stop == Replay::Stop::kEnded;
    if (stop == Replay::Stop::kInterrupted) {
      throw Interrupted(fmt::format("the replay was interrupted at instruction {}",
                                    with_commas(replay_.position())));
    }
  } catch (const Interrupted&) {
    close_log("interrupted");
    throw;
  } catch (const emulator::ReplayDiverged&) {
    close_log("diverged");
    throw;
  }
}

monitors::Summary ReplaySession::close_log(const std::string& reason) {
  flush_output();
  start_line();
  monitors::Summary summary = replay_.monitor().finish();
  if (log_) {
    log_->finish({.instructions = replay_.position(),
                  .state_digest = replay_.machine().state_digest(),
                  .exit_reason = reason});
  }
  return summary;
}

ExitStatus ReplaySession::finish() {
  const std::optional<store::RunEnd>& end = replay_.source().end;
  const bool whole = ended_ && end && !end->state_digest.empty();
  const monitors::Summary summary = close_log(whole ? end->exit_reason : "stopped");
  const auto run = static_cast<std::int64_t>(replay_.source().id);
  if (whole) {
    say(fmt::format("run {} was repeated exactly, to its end ({})", run, end->exit_reason));
  } else if (ended_) {
    say(fmt::format("run {} has no proper end, and was repeated as far as its log goes", run));
  } else {
    say(fmt::format("run {} was repeated up to instruction {} of {}", run,
                    with_commas(replay_.position()), with_commas(replay_.end())));
  }
  say(fmt::format("{}, state digest {}", counted(replay_.position(), "instruction"),
                  replay_.machine().state_digest()));
  if (!log_) return ExitStatus::kClean;

  const ExitStatus arming = report_arming(observers_, summary, *log_);
  if (recorder_) recorder_->say_tables();
  say(fmt::format("{} found by {}, logged as run {} in {}", counted(findings_, "violation"),
                  names_of(observers_), static_cast<std::int64_t>(log_->id()),
                  replay_.settings().log.string()));
  return std::max(arming, findings_ == 0 ? ExitStatus::kClean : ExitStatus::kFindings);
}

}  // namespace tools
