// Runs the guest forwards as GDB asks. A stop happens inside the callback that noticed it: GDB is
// served from there, and the step then goes on. So the run is the same with and without a debugger.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "emulator/store/log_reader.h"
#include "tools/debugger/gdb/connection.h"
#include "tools/debugger/gdb/session.h"

namespace tools::debugger::gdb {

class Driver : public cpu::StepObserver {
 public:
  // `replay` is null in a live run.
  Driver(emulator::Machine& machine, const monitors::Monitor& monitor, Connection& connection,
         const Replay* replay);
  ~Driver() override;

  void before_instruction() override;
  void on_violation(std::string_view policy, std::string_view rule);
  virtual void on_heartbeat();

 protected:
  enum class Place : std::uint8_t { kBetweenSteps, kInStep };

  // GDB wants something else than to run forwards. Nothing stops the guest until `stop_soon`.
  virtual void leave(const Resume& resume) = 0;
  // What happens meanwhile. `position` is where to stand to see it happen.
  virtual void passed(const Stop& /*stop*/, cpu::Steps /*position*/) {}
  // The log's rows for the step that runs next.
  virtual std::vector<emulator::store::LoggedViolation> rows_here() const = 0;

  void stop(Stop stop, Place place);
  // Before the next instruction, unless another stop is already due there.
  void stop_soon(const Stop& stop);
  // At the end, where no instruction follows: the stop that was due, or else this one.
  void stop_at_last(const Stop& stop);

  const GuestView& guest() const { return guest_; }
  cpu::Steps position() const { return guest_.machine().position(); }
  cpu::CpuIndex running() const { return guest_.processors().running(); }
  Connection& connection() { return connection_; }
  Wishes& wishes() { return session_.wishes(); }
  bool has_left() const { return left_; }

 private:
  void on_breakpoint();
  void on_watchpoint(const Trap& trap, const cpu::Requester& who);
  static cpu::Verdict on_module_start(void* driver, const cpu::ProbeEvent* event);
  void follow_modules();
  void tell_libraries(Place place);
  bool is_heard(cpu::CpuIndex cpu) const { return !resume_.alone || cpu == resume_.cpu; }
  Resume serve();
  void go_on(const Resume& resume, Place place);

  GuestView guest_;
  Connection& connection_;
  Traps traps_;
  Session session_;

  Resume resume_;
  bool left_ = true;
  bool greeted_ = false;
  bool stepped_ = false;  // the CPU that steps has begun its instruction
  std::optional<Stop> due_;
  std::optional<cpu::Steps> violation_told_at_;
  bool knows_kernel_ = false;
  std::optional<cpu::ProbeId> module_probe_;
};

}  // namespace tools::debugger::gdb
