// Going backwards is running forwards from a checkpoint twice: once to find the last reason to
// stop, and once to stop there.
#include <algorithm>
#include <utility>

#include "emulator/input/stop_signals.h"
#include "tools/debugger/gdb/driver.h"
#include "tools/debugger/gdb/server.h"
#include "tools/debugger/timeline.h"

namespace tools::debugger::gdb {
namespace {

using emulator::store::LoggedViolation;
using Reason = Stop::Reason;

// Another CPU may have run many steps since this one's last.
constexpr cpu::Steps kWindowGrowth = 32;

class ReplayDriver final : public Driver {
 public:
  ReplayDriver(Replay& replay, Connection& connection)
      : Driver(replay.machine(), replay.monitor(), connection, &replay),
        replay_(replay),
        timeline_(replay) {}

  void reach(cpu::Steps position) { timeline_.go_to(position); }

  void run() {
    stop_soon({.reason = Reason::kArrival});
    while (connection().is_open()) {
      if (has_left()) {
        travel();
      } else if (position() >= timeline_.end()) {
        stop_at_last({.reason = Reason::kEndOfRecording, .cpu = running()});
      } else {
        run_forwards();
      }
    }
  }

  void before_instruction() override {
    if (!has_left()) return Driver::before_instruction();
    if (running() == order_.cpu) passed({.reason = Reason::kStep}, position());
  }

  void on_heartbeat() override {
    Driver::on_heartbeat();
    if (travelling_ && connection().wants_attention()) timeline_.pause();
  }

 private:
  struct Found {
    Stop stop;
    cpu::Steps position;
  };

  void leave(const Resume& resume) override {
    order_ = resume;
    origin_ = position();
    timeline_.pause();
  }

  void passed(const Stop& stop, cpu::Steps position) override {
    if (position >= searched_from_ || (found_ && position < found_->position)) return;
    // GDB sees a breakpoint for itself, whatever it is told.
    if (found_ && position == found_->position && stop.reason == Reason::kBreakpoint) return;
    found_ = {stop, position};
  }

  std::vector<LoggedViolation> rows_here() const override {
    std::vector<LoggedViolation> rows;
    std::ranges::copy_if(replay_.violations(), std::back_inserter(rows),
                         [&](const auto& row) { return row.violation.instruction == position(); });
    return rows;
  }

  // The log says where the violations are, so the stop can come before the instruction has begun.
  void run_forwards() {
    cpu::Steps next = timeline_.end();
    for (const LoggedViolation& row : replay_.violations()) {
      if (row.violation.instruction > position()) next = std::min(next, row.violation.instruction);
    }
    if (timeline_.run_to(next) && position() < timeline_.end() && wishes().stop_at_violations) {
      stop_soon({.reason = Reason::kViolation});
    }
  }

  void travel() {
    travelling_ = true;
    std::optional<Found> goal;
    if (const auto destination = std::exchange(wishes().destination, std::nullopt)) {
      goal = {{.reason = Reason::kArrival}, *destination};
    } else {
      goal = search(order_.kind == Resume::Kind::kStepBackwards);
    }
    const bool arrived = goal && timeline_.go_to(goal->position);
    travelling_ = false;
    if (arrived) {
      stop_soon(goal->stop);
    } else {
      stop({.reason = Reason::kInterrupt, .cpu = running()}, Place::kBetweenSteps);
    }
  }

  // Nothing if GDB interrupts.
  std::optional<Found> search(bool one_step) {
    found_.reset();
    bool whole = true;
    cpu::Steps window = 1;
    for (cpu::Steps upper = origin_; whole && !found_ && upper > replay_.start();) {
      if (one_step) {
        whole = timeline_.go_to(upper - std::min(upper, window));
        window = std::min(window * kWindowGrowth, TimelineLimits().interval);
      } else {
        timeline_.rewind_before(upper);
      }
      const cpu::Steps lower = position();
      whole = whole && scan(upper, one_step);
      upper = lower;
    }
    if (!whole) return std::nullopt;
    return found_.value_or(Found{{.reason = Reason::kStartOfRecording}, replay_.start()});
  }

  bool scan(cpu::Steps upper, bool each_step) {
    const cpu::Steps lower = position();
    searched_from_ = upper;
    guest().processors().observe_steps(each_step ? this : nullptr);
    const bool whole = timeline_.run_to(upper);
    guest().processors().observe_steps(nullptr);
    for (const LoggedViolation& row : replay_.violations()) {
      if (wishes().stop_at_violations && row.violation.instruction >= lower) {
        passed({.reason = Reason::kViolation}, row.violation.instruction);
      }
    }
    searched_from_ = 0;
    return whole;
  }

  Replay& replay_;
  Timeline timeline_;
  Resume order_;
  cpu::Steps origin_ = 0;
  bool travelling_ = false;
  cpu::Steps searched_from_ = 0;  // only what comes before it counts, so 0 outside a scan
  std::optional<Found> found_;
};

}  // namespace

void debug_replay(Replay& replay, cpu::Steps position, Connection& connection,
                  const std::function<void()>& flush_output) {
  const emulator::StopSignals signals;
  ReplayDriver driver(replay, connection);
  replay.on_violation([&](auto policy, auto rule) { driver.on_violation(policy, rule); });
  replay.on_heartbeat([&] { driver.on_heartbeat(); });
  driver.reach(position);
  flush_output();
  connection.accept([&] {
    flush_output();
    return !emulator::StopSignals::received();
  });
  driver.run();
  if (emulator::StopSignals::received()) throw Interrupted("the replay was interrupted");
}

}  // namespace tools::debugger::gdb
