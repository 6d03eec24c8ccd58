#include "tools/run/replay.h"

#include <fmt/core.h>

#include <algorithm>
#include <limits>
#include <list>
#include <map>
#include <utility>

#include "emulator/state/checkpoints.h"
#include "tools/commands/option_parser.h"
#include "tools/run/output_digest.h"
#include "tools/run/recording.h"
#include "tools/run/snapshot.h"
#include "tools/text.h"

namespace tools {
namespace {

namespace store = emulator::store;
using emulator::JournalEntry;
using emulator::Outcome;
using emulator::ReplayDiverged;

// All of a replay's own state.
struct Cursor {
  std::size_t next_input = 0;
  std::uint64_t output_size = 0;
  OutputDigest output;
  cpu::Steps agreed_at = 0;  // the last digest's position
  bool ended = false;
};

class RecordedInputs final : public emulator::JournalSource {
 public:
  RecordedInputs(const std::vector<JournalEntry>& entries, std::size_t& next)
      : entries_(entries), next_(next) {}

  const JournalEntry* peek() override {
    return next_ < entries_.size() ? &entries_[next_] : nullptr;
  }
  void pop() override { ++next_; }
  bool has_stopped() const {
    return next_ > 0 && entries_[next_ - 1].kind == JournalEntry::Kind::kStop;
  }

 private:
  const std::vector<JournalEntry>& entries_;
  std::size_t& next_;
};

// Passes on what is about some policies only, once there is somebody to hear it.
class Findings final : public monitors::Sink {
 public:
  explicit Findings(std::vector<PolicyChoice> policies) : policies_(std::move(policies)) {}

  void report_to(monitors::Sink& sink) {
    sink_ = &sink;
    for (const auto& [policy, instruction] : armed_) sink.armed(policy, instruction);
    for (const monitors::TableShape& table : tables_) sink.has_table(table);
    for (const auto& [table, row] : std::exchange(early_rows_, {})) sink.has_row(table, row);
  }
  // A replay that begins with a snapshot arms its policies before anybody can listen.
  void stop_keeping_rows() { keeps_rows_ = false; }

  void armed(std::string_view policy, cpu::Steps instruction) override {
    if (!is_wanted(policy)) return;
    armed_.emplace(policy, instruction);
    if (sink_ != nullptr) sink_->armed(policy, instruction);
  }
  RowId violation(const monitors::Violation& violation) override {
    return sink_ != nullptr && is_wanted(violation.policy) ? sink_->violation(violation) : kNoRow;
  }
  void recount(RowId row, std::uint64_t count) override {
    if (row != kNoRow) sink_->recount(row, count);
  }
  void occurred(std::string_view policy, std::string_view rule) override {
    for (const ViolationCallback& callback : callbacks) callback(policy, rule);
  }
  void has_table(const monitors::TableShape& table) override {
    if (!is_wanted(table.policy)) return;
    tables_.push_back(table);
    if (sink_ != nullptr) sink_->has_table(table);
  }
  void has_row(const monitors::TableShape& table, const monitors::TableRow& row) override {
    if (!is_wanted(table.policy)) return;
    if (sink_ != nullptr) sink_->has_row(table, row);
    if (keeps_rows_) early_rows_.emplace_back(table, row);
  }

  std::list<ViolationCallback> callbacks;

 private:
  static constexpr RowId kNoRow = -1;

  bool is_wanted(std::string_view policy) const {
    return std::ranges::count(policies_, policy, &PolicyChoice::name) != 0;
  }

  std::vector<PolicyChoice> policies_;
  std::map<std::string, cpu::Steps> armed_;
  std::vector<monitors::TableShape> tables_;
  std::vector<std::pair<monitors::TableShape, monitors::TableRow>> early_rows_;
  bool keeps_rows_ = true;
  monitors::Sink* sink_ = nullptr;
};

}  // namespace

void ReplayOptions::add_to(OptionParser& parser) {
  parser.option("--run", "N", "The run to repeat (default: the last that was recorded)",
                [this](const std::string& text) {
                  run = static_cast<store::RunId>(
                      parse_whole_number(text, 1, std::numeric_limits<std::int64_t>::max()));
                });
  parser.repeated_path_option("--image", "Where a disk image or snapshot is now; may be repeated",
                              images);
  parser.option("--engine", "NAME", "jit (default), interp or lockstep",
                [this](const std::string& text) { engine = parse_engine(text); });
  parser.repeated_path_option("--symbols", "A further file with symbols; may be repeated", symbols);
  parser.flag("--trust-code", "Run the C++ policies that the log holds, as you", trusts_code);
}

struct Replay::SavedPoint {
  emulator::Checkpoints::Checkpoint state;
  Cursor cursor;
};

class Replay::Implementation {
 public:
  explicit Implementation(const ReplayOptions& options)
      : recording_(options),
        machine_(recording_.settings.machine),
        snapshots_(machine_, recording_.settings),
        findings_(options.observers),
        monitor_(machine_, recording_.monitor, findings_) {
    recording_.host->follow(machine_);
    snapshots_.attach(monitor_);
    findings_.stop_keeping_rows();
    machine_.observe_output([this](std::string_view text) { show(text); });
    cursor_.agreed_at = start_ = machine_.position();
    recording_.end = std::max(recording_.end, start_);
    if (!recording_.digests.empty()) compare(recording_.digests.front());
  }

  Stop run_to(cpu::Steps target) {
    paused_ = false;
    // A guest that outlives a complete recording has diverged.
    const cpu::Steps last = recording_.end + (recording_.is_complete() ? 1 : 0);
    target = target >= recording_.end ? last : target;
    while (!cursor_.ended) {
      if (machine_.position() >= last) return finish();
      if (paused_) return Stop::kPaused;
      if (machine_.position() >= target) return Stop::kReached;
      const std::optional<Outcome> outcome = run_to_next_digest(target);
      if (!outcome) continue;
      if (inputs_.has_stopped()) return finish();
      if (outcome->kind == Outcome::Kind::kInterrupted) return Stop::kInterrupted;
      // The monitor may know more than it did then, and see a panic: only the journal stops a run.
      if (outcome->kind != Outcome::Kind::kStopRequested) return finish();
    }
    return Stop::kEnded;
  }

 private:
  friend class Replay;

  std::optional<Outcome> run_to_next_digest(cpu::Steps target) {
    const auto& digests = recording_.digests;
    const auto next = std::ranges::upper_bound(digests, machine_.position(), {},
                                               &store::StateDigests::instruction);
    const bool due = next != digests.end() && !next->at_end && next->instruction <= target;
    std::optional<Outcome> outcome;
    try {
      outcome = machine_.run_until(due ? next->instruction : target,
                                   {.replay = &inputs_, .heartbeat = [this] {
                                      for (const auto& callback : heartbeats_) callback();
                                    }});
    } catch (const ReplayDiverged& misfit) {
      diverged(misfit.what());
    }
    if (due && !outcome && machine_.position() == next->instruction) compare(*next);
    return outcome;
  }

  Stop finish() {
    if (recording_.is_complete()) {
      if (machine_.position() != recording_.end) {
        diverged(
            fmt::format("the recorded run ended at instruction {}", with_commas(recording_.end)));
      }
      compare(recording_.digests.back());
    } else if (machine_.position() + 1 < recording_.end) {
      diverged("the guest ended, where the recorded one went on");
    }
    cursor_.ended = true;
    return Stop::kEnded;
  }

  void compare(const store::StateDigests& recorded) {
    emulator::Sections::Digests ours = cursor_.output.with(machine_.sections());
    std::vector<std::string> differing;
    for (const auto& [component, digest] : recorded.by_component) {
      if (ours[component] != digest) differing.push_back(component);
    }
    if (!differing.empty()) diverged("the state differs in: " + join(differing, ", "));
    cursor_.agreed_at = machine_.position();
  }

  [[noreturn]] void diverged(const std::string& how) const {
    throw ReplayDiverged(fmt::format("the replay diverged between instructions {} and {}: {}",
                                     with_commas(cursor_.agreed_at),
                                     with_commas(machine_.position()), how));
  }

  void show(std::string_view text) {
    cursor_.output.add(text);
    cursor_.output_size += text.size();
    if (cursor_.output_size <= output_shown_) return;
    text.remove_prefix(text.size() - (cursor_.output_size - output_shown_));
    output_shown_ = cursor_.output_size;
    for (const auto& callback : output_callbacks_) callback(text);
  }

  Recording recording_;
  emulator::Machine machine_;
  Snapshots snapshots_;
  Findings findings_;
  monitors::Monitor monitor_;
  std::optional<emulator::Checkpoints> checkpoints_;  // from the first use

  Cursor cursor_;
  RecordedInputs inputs_{recording_.inputs, cursor_.next_input};
  cpu::Steps start_ = 0;
  std::uint64_t output_shown_ = 0;
  bool paused_ = false;
  std::list<std::function<void(std::string_view)>> output_callbacks_;
  std::list<std::function<void()>> heartbeats_;
};

Replay::Replay(const ReplayOptions& options)
    : implementation_(std::make_unique<Implementation>(options)) {}

Replay::~Replay() = default;

emulator::Machine& Replay::machine() {
  return implementation_->machine_;
}

monitors::Monitor& Replay::monitor() {
  return implementation_->monitor_;
}

const Snapshots& Replay::snapshots() const {
  return implementation_->snapshots_;
}

const RunSettings& Replay::settings() const {
  return implementation_->recording_.settings;
}

const store::LoggedRun& Replay::run() const {
  return implementation_->recording_.run;
}

const store::LoggedRun& Replay::source() const {
  return implementation_->recording_.source;
}

const std::vector<store::LoggedViolation>& Replay::violations() const {
  return implementation_->recording_.violations;
}

cpu::Steps Replay::start() const {
  return implementation_->start_;
}

cpu::Steps Replay::end() const {
  return implementation_->recording_.end;
}

cpu::Steps Replay::position() const {
  return implementation_->machine_.position();
}

Replay::Stop Replay::run_to(cpu::Steps target) {
  return implementation_->run_to(target);
}

void Replay::pause() {
  implementation_->paused_ = true;
  implementation_->machine_.pause();
}

void Replay::on_violation(ViolationCallback callback) {
  implementation_->findings_.callbacks.push_back(std::move(callback));
}

void Replay::on_output(std::function<void(std::string_view)> callback) {
  implementation_->output_callbacks_.push_back(std::move(callback));
}

void Replay::on_heartbeat(std::function<void()> callback) {
  implementation_->heartbeats_.push_back(std::move(callback));
}

void Replay::report_to(monitors::Sink& sink) {
  implementation_->findings_.report_to(sink);
}

Replay::Checkpoint Replay::checkpoint() {
  auto& checkpoints = implementation_->checkpoints_;
  if (!checkpoints) checkpoints.emplace(machine().sections());
  return std::make_shared<SavedPoint>(SavedPoint{checkpoints->take(), implementation_->cursor_});
}

void Replay::restore(const Checkpoint& checkpoint) {
  implementation_->checkpoints_.value().restore(checkpoint->state);
  implementation_->cursor_ = checkpoint->cursor;
}

std::uint64_t Replay::checkpoint_bytes() const {
  const auto& checkpoints = implementation_->checkpoints_;
  return checkpoints ? checkpoints->bytes() : 0;
}

}  // namespace tools
