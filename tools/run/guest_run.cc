#include "tools/run/guest_run.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <memory>
#include <utility>

#include "monitors/inspection.h"
#include "tools/files.h"
#include "tools/keys/key_answers.h"
#include "tools/output.h"
#include "tools/routing/hosts.h"
#include "tools/run/compiled_code.h"
#include "tools/run/recipe.h"
#include "tools/run/summary.h"
#include "tools/text.h"

namespace tools {
namespace {

using emulator::Outcome;
using monitors::StopCause;

// Each digest hashes the pages that were written since the last.
constexpr cpu::Steps kDigestInterval = 250'000'000;
constexpr std::chrono::milliseconds kProgressInterval{250};
constexpr const char* kSaveTextSeen = "the guest printed the text to save on";

bool is_at_save_text(const Outcome& outcome) {
  return outcome == Outcome{Outcome::Kind::kStopRequested, kSaveTextSeen};
}

std::string exit_reason(const Outcome& outcome, StopCause cause) {
  if (cause == StopCause::kViolation) return "violation";
  if (cause == StopCause::kKernelPanic) return "panic";
  return is_at_save_text(outcome) ? "saved" : std::string(name(outcome.kind));
}

ExitStatus status_of_guest(const Outcome& outcome, const monitors::Summary& summary) {
  if (summary.stop_cause == StopCause::kViolation) return ExitStatus::kFindings;
  if (outcome.kind != Outcome::Kind::kPoweredOff && !is_at_save_text(outcome)) {
    return ExitStatus::kUnfinished;
  }
  return summary.violations == 0 ? ExitStatus::kClean : ExitStatus::kFindings;
}

}  // namespace

GuestRun::GuestRun(RunSettings settings)
    : settings_(prepared(std::move(settings))),
      machine_(settings_.machine),
      snapshots_(machine_, settings_),
      log_(settings_.log, start_of(settings_), recipe()),
      recorder_(log_),
      monitor_(machine_, monitor_options_with_keys(), recorder_) {
  log_relaxations(settings_.policies, log_);
  snapshots_.attach(monitor_);
  machine_.observe_output(note_console_output);
  if (settings_.save && !settings_.save->on_text.empty()) watch_for_save_text();
}

RunSettings GuestRun::prepared(RunSettings settings) {
  emulator::MachineOptions& machine = settings.machine;
  machine.resuming = !settings.restore.empty();
  if (!machine.resuming) machine.set_seed(settings.seed);
  if (settings.save) require_savable(settings, *settings.save);
  // Hardware cannot be added to a saved guest, which may well be given a share later.
  if (settings.save && !machine.resuming && !machine.share) {
    machine.share = emulator::make_share_image(ScratchFolder().path());
  }
  if (machine.net) ports_.choose_for(*machine.net);
  cache_compiled_code(machine.processors.engine);
  if (settings.perf_map) {
    write_perf_map(machine.processors.engine, [this](cpu::Virtual address) {
      return monitor_.inspection().name_of(sva::Virtual(address.value()));
    });
  }
  if (!settings.record) return settings;
  copy_pipes(settings);
  machine.disk_options.before_replacing = [this](const std::filesystem::path& image,
                                                 std::uint64_t offset, emulator::ByteView blocks) {
    log_.add_replaced_blocks(std::filesystem::weakly_canonical(std::filesystem::absolute(image)),
                             offset, blocks);
  };
  return settings;
}

// The last that can fail before the log is opened.
emulator::store::Recipe GuestRun::recipe() {
  machine_.open_network();
  ports_.announce();
  return settings_.record ? recipe_of(settings_) : Recipe();
}

monitors::MonitorOptions GuestRun::monitor_options_with_keys() {
  monitors::MonitorOptions options = monitor_options(settings_);
  const auto recorder_of = [this](emulator::JournalEntry::Kind kind) {
    return [this, kind](std::string answer) {
      if (!settings_.record) return;
      log_.append({.position = machine_.position(),
                   .time = machine_.now(),
                   .kind = kind,
                   .bytes = std::move(answer)});
    };
  };
  options.protection.keys = std::make_shared<keys::KeyAnswers>(
      settings_.state, recorder_of(emulator::JournalEntry::Kind::kKeyAnswer));
  give_live_host(options, settings_, machine_,
                 recorder_of(emulator::JournalEntry::Kind::kHostAnswer));
  return options;
}

void GuestRun::watch_for_save_text() {
  machine_.observe_output([this, &wanted = settings_.save->on_text,
                           recent = std::string()](std::string_view text) mutable {
    recent += text;
    if (recent.find(wanted) != std::string::npos) machine_.request_stop(kSaveTextSeen);
    recent.erase(0, recent.size() - std::min(recent.size(), wanted.size() - 1));
  });
}

ExitStatus GuestRun::run(emulator::Console& console, const Driver& driver) {
  const auto began = std::chrono::steady_clock::now();
  const cpu::Steps start = machine_.position();
  const Outcome outcome = run_machine(console, driver);
  const Seconds elapsed = std::chrono::steady_clock::now() - began;

  const monitors::Summary summary = monitor_.finish();
  const std::string digest = machine_.state_digest();
  if (settings_.record) record_digests(/*at_end=*/true);
  log_.finish({.instructions = machine_.position(),
               .state_digest = digest,
               .exit_reason = exit_reason(outcome, summary.stop_cause)});

  start_line();
  say(describe(outcome));
  say(fmt::format("{}, state digest {}", counted(machine_.position(), "instruction"), digest));
  ExitStatus status =
      std::max(status_of_guest(outcome, summary), report_arming(settings_.policies, summary, log_));
  status = std::max(status, report_protection(summary.protection, settings_.save.has_value()));
  recorder_.say_measurements();
  recorder_.say_tables();
  if (settings_.audit && !settings_.policies.empty()) say("every rule was only audited");
  say(fmt::format("{}, logged as run {} in {}", counted(summary.violations, "violation"),
                  static_cast<std::int64_t>(id()), settings_.log.string()));
  if (settings_.statistics) {
    say_statistics(machine_, settings_.machine.processors.engine.engine,
                   machine_.position() - start, elapsed);
  }
  if (settings_.save) status = std::max(status, save(outcome, summary.stop_cause));
  return status;
}

void GuestRun::record_digests(bool at_end) {
  log_.add_digests({machine_.position(), at_end, output_.with(machine_.sections())});
}

void GuestRun::record_progress() {
  const auto now = std::chrono::steady_clock::now();
  if (now < next_progress_ || machine_.position() == recorded_progress_) return;
  next_progress_ = now + kProgressInterval;
  log_.set_reached(recorded_progress_ = machine_.position());
}

Outcome GuestRun::run_machine(emulator::Console& console, const Driver& driver) {
  emulator::RunOptions options = {.console = &console, .timeout = settings_.timeout};
  if (settings_.record) {
    options.record = &log_;
    options.heartbeat = [this] { record_progress(); };
    machine_.observe_output([this](std::string_view text) { output_.add(text); });
    record_digests(/*at_end=*/false);
    machine_.every(kDigestInterval, [this] { record_digests(/*at_end=*/false); });
  }
  try {
    return driver ? driver(machine_, options) : machine_.run(options);
  } catch (const emulator::store::LogFailure&) {
    start_line();
    throw;
  } catch (const std::exception&) {
    // The machine stands in the middle of a step, so it has no digest.
    start_line();
    monitor_.finish();
    log_.finish({.instructions = machine_.position(), .state_digest = "", .exit_reason = "error"});
    throw;
  }
}

ExitStatus GuestRun::save(const Outcome& outcome, StopCause cause) {
  const SaveRequest& request = *settings_.save;
  const bool can_go_on = cause != StopCause::kKernelPanic && !machine_.has_ended();
  if (!request.on_text.empty() ? !is_at_save_text(outcome) : !can_go_on) {
    say(fmt::format("error: {} was not saved, because {}", request.file.string(),
                    request.on_text.empty() ? "the guest has ended; --save-on stops it earlier"
                                            : "the guest never printed '" + request.on_text + "'"));
    return ExitStatus::kUnfinished;
  }
  snapshots_.save(request);
  say(fmt::format("saved; carry on with: sva-emu --restore {}", for_shell(request.file.string())));
  return ExitStatus::kClean;
}

}  // namespace tools
