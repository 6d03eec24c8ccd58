#include <fmt/core.h>

#include <limits>
#include <utility>

#include "emulator/input/stop_signals.h"
#include "tools/commands/option_parser.h"
#include "tools/debugger/gdb/driver.h"
#include "tools/debugger/gdb/server.h"

namespace tools::debugger::gdb {
namespace {

class LiveDriver final : public Driver {
 public:
  LiveDriver(GuestRun& run, Connection& connection)
      : Driver(run.machine(), run.monitor(), connection, nullptr), run_(run) {
    if (connection.is_open()) stop_soon({});
  }

 private:
  void leave(const Resume& resume) override {
    if (resume.kind == Resume::Kind::kKill) run_.machine().request_stop("GDB killed it");
  }

  std::vector<emulator::store::LoggedViolation> rows_here() const override {
    auto rows = emulator::store::LogReader(run_.settings().log).violations({.run = run_.id()});
    std::erase_if(rows, [&](const auto& row) { return row.violation.instruction != position(); });
    return rows;
  }

  GuestRun& run_;
};

}  // namespace

void add_gdb_option(OptionParser& parser, const std::string& help,
                    std::optional<std::uint16_t>& port) {
  parser.option("--gdb", "PORT", help, [&port](const std::string& text) {
    port = parse_whole_number(text, 0, std::numeric_limits<std::uint16_t>::max());
  });
}

ExitStatus debug_live(GuestRun& run, emulator::Console& console, Connection& connection) {
  // The machine does not look at the console while it stands still.
  connection.accept([&] {
    console.flush();
    const std::optional<std::string> reason = console.quit_reason();
    if (reason) run.machine().request_stop(*reason);
    return !reason && !emulator::StopSignals::received();
  });
  LiveDriver driver(run, connection);
  run.on_violation([&](auto policy, auto rule) { driver.on_violation(policy, rule); });
  const ExitStatus status =
      run.run(console, [&](emulator::Machine& machine, emulator::RunOptions options) {
        options.heartbeat = [&driver, own = std::move(options.heartbeat)] {
          if (own) own();
          driver.on_heartbeat();
        };
        return machine.run(options);
      });
  connection.send(fmt::format("W{:02x}", static_cast<unsigned>(status)));
  return status;
}

}  // namespace tools::debugger::gdb
