#include "tools/debugger/gdb/driver.h"

#include <fmt/core.h>

#include <array>
#include <utility>

#include "tools/violation_listing.h"

namespace tools::debugger::gdb {
namespace {

// Linux and FreeBSD call these once a module is in place, and before any of its code.
constexpr std::array<std::string_view, 2> kModuleStarters = {"do_init_module",
                                                             "linker_file_register_modules"};

bool runs_forwards(const Resume& resume) {
  return resume.kind == Resume::Kind::kContinue || resume.kind == Resume::Kind::kStep;
}

bool ends_session(const Resume& resume) {
  return resume.kind == Resume::Kind::kDetach || resume.kind == Resume::Kind::kKill;
}

}  // namespace

Driver::Driver(emulator::Machine& machine, const monitors::Monitor& monitor, Connection& connection,
               const Replay* replay)
    : guest_(machine, monitor),
      connection_(connection),
      traps_(guest_,
             {.breakpoint = [this] { on_breakpoint(); },
              .watchpoint = [this](const Trap& trap,
                                   const cpu::Requester& who) { on_watchpoint(trap, who); }}),
      session_(guest_, traps_, replay) {}

Driver::~Driver() {
  guest_.processors().observe_steps(nullptr);
  if (module_probe_) guest_.processors().remove_probe(*module_probe_);
}

void Driver::before_instruction() {
  if (due_) {
    if (due_->reason != Stop::Reason::kWatchpoint) due_->cpu = running();
    stop(*due_, Place::kInStep);
  } else if (stepped_) {
    stop({.reason = Stop::Reason::kStep, .cpu = resume_.cpu}, Place::kInStep);
  } else {
    stepped_ = running() == resume_.cpu;
  }
}

void Driver::on_breakpoint() {
  const Stop hit = {.reason = Stop::Reason::kBreakpoint, .cpu = running()};
  if (left_) {
    passed(hit, position());
  } else if (is_heard(hit.cpu)) {
    stop(hit, Place::kInStep);
  }
}

void Driver::on_watchpoint(const Trap& trap, const cpu::Requester& who) {
  const bool by_device = who.kind == cpu::Requester::Kind::kDevice;
  const Stop hit = {.reason = Stop::Reason::kWatchpoint,
                    .cpu = running(),
                    .watchpoint = trap,
                    .message = by_device ? fmt::format("an access by device {}", who.index) : ""};
  if (left_) {
    // A device also acts between steps, so only the step before is sure to precede it.
    passed(hit, position() - (by_device ? 1 : 0));
  } else if (is_heard(hit.cpu)) {
    stop_soon(hit);
  }
}

void Driver::on_violation(std::string_view policy, std::string_view rule) {
  if (!wishes().stop_at_violations) return;
  const Stop hit = {
      .reason = Stop::Reason::kViolation,
      .cpu = running(),
      .message = fmt::format("violation: {} {}, with no row of its own", policy, rule)};
  if (left_) {
    passed(hit, position());
  } else if (violation_told_at_ != position()) {
    stop(hit, Place::kInStep);
  }
}

void Driver::on_heartbeat() {
  // Before the first stop, GDB's greeting waits unread.
  if (left_ || !greeted_) return;
  if (connection_.wants_attention()) {
    stop({.reason = Stop::Reason::kInterrupt, .cpu = running()}, Place::kBetweenSteps);
  } else if (!knows_kernel_ && guest_.inspection().kernel() != nullptr) {
    tell_libraries(Place::kBetweenSteps);
  }
}

cpu::Verdict Driver::on_module_start(void* driver, const cpu::ProbeEvent* /*event*/) {
  static_cast<Driver*>(driver)->tell_libraries(Place::kInStep);
  return cpu::Verdict::kAllow;
}

void Driver::follow_modules() {
  const monitors::Kernel* kernel = guest_.inspection().kernel();
  knows_kernel_ = kernel != nullptr;
  for (const std::string_view name : kModuleStarters) {
    const auto address =
        knows_kernel_ && !module_probe_ ? kernel->symbols().find(name) : std::nullopt;
    if (!address) continue;
    module_probe_ =
        guest_.processors().add_probe({.filter = {.address = cpu::Virtual(address->value())},
                                       .function = &Driver::on_module_start,
                                       .state = this});
  }
}

// So that GDB can set the breakpoints that were pending. It resumes by itself.
void Driver::tell_libraries(Place place) {
  if (left_ || due_ || resume_.kind != Resume::Kind::kContinue) return;
  follow_modules();
  if (const auto packet = session_.report_libraries(resume_.alone ? resume_.cpu : running())) {
    connection_.send(*packet);
    go_on(serve(), place);
  }
}

void Driver::stop(Stop stop, Place place) {
  due_.reset();
  if (resume_.alone) stop.cpu = resume_.cpu;
  const bool tells_rows =
      stop.reason == Stop::Reason::kViolation || stop.reason == Stop::Reason::kArrival;
  if (const auto rows = tells_rows ? rows_here() : decltype(rows_here())(); !rows.empty()) {
    stop.reason = Stop::Reason::kViolation;
    stop.message = as_line(rows.front());
  }
  if (stop.reason == Stop::Reason::kViolation) violation_told_at_ = position();

  if (const auto packet = session_.report_libraries(stop.cpu)) {
    connection_.send(*packet);
    if (const Resume resume = serve(); ends_session(resume)) return go_on(resume, place);
  }
  const std::vector<std::string> packets = session_.report(stop);
  // GDB asks for the first stop itself.
  if (std::exchange(greeted_, true)) {
    for (const std::string& packet : packets) connection_.send(packet);
  }
  go_on(serve(), place);
}

void Driver::stop_soon(const Stop& stop) {
  left_ = false;
  if (!due_) due_ = stop;
  guest_.processors().observe_steps(this);
}

void Driver::stop_at_last(const Stop& stop) {
  this->stop(due_ && due_->reason == Stop::Reason::kWatchpoint ? *due_ : stop,
             Place::kBetweenSteps);
}

Resume Driver::serve() {
  while (const std::optional<std::string> packet = connection_.receive()) {
    const Session::Answer answer = session_.answer(*packet);
    for (const std::string& reply : answer.packets) connection_.send(reply);
    if (answer.resume) return *answer.resume;
  }
  return {Resume::Kind::kDetach};
}

void Driver::go_on(const Resume& resume, Place place) {
  resume_ = resume;
  if (ends_session(resume)) {
    connection_.close();
    traps_.clear();
  }
  traps_.apply();
  follow_modules();
  left_ = !runs_forwards(resume) || wishes().destination;
  const bool steps = !left_ && resume.kind == Resume::Kind::kStep;
  stepped_ = steps && place == Place::kInStep && running() == resume.cpu;
  guest_.processors().observe_steps(steps ? this : nullptr);
  if (left_) {
    violation_told_at_.reset();
    leave(resume);
  }
}

}  // namespace tools::debugger::gdb
