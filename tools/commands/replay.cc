// sva-emu replay LOG
#include <fmt/core.h>

#include <algorithm>
#include <chrono>
#include <limits>
#include <optional>

#include "emulator/input/host_console.h"
#include "emulator/input_error.h"
#include "tools/commands/commands.h"
#include "tools/commands/machine_values.h"
#include "tools/commands/option_parser.h"
#include "tools/debugger/gdb/server.h"
#include "tools/files.h"
#include "tools/keys/state_folder.h"
#include "tools/output.h"
#include "tools/routing/request.h"
#include "tools/run/guest_run.h"
#include "tools/run/replay_session.h"
#include "tools/run/summary.h"
#include "tools/text.h"

namespace tools {
namespace {

namespace store = emulator::store;
using emulator::InputError;

constexpr auto kHighest = static_cast<std::uint64_t>(std::numeric_limits<std::int64_t>::max());

struct Request {
  ReplayOptions replay;
  std::optional<cpu::Steps> instruction;
  std::filesystem::path save;
  bool statistics = false;
  std::optional<std::uint16_t> gdb_port;
  bool live = false;
  // These are for the live part.
  std::optional<std::vector<PolicyChoice>> policies;
  bool audit = false;
  bool stop_on_violation = false;
  std::optional<Seconds> timeout;
  std::filesystem::path state;
  std::optional<emulator::NetworkOptions> net;
  RoutingSettings routing;
};

void add_live_options(OptionParser& parser, Request& request) {
  parser.flag("--live", "Carry on for real from the stop, as a new run", request.live);
  parser.flag("--audit", "With --live: log violations and deny nothing", request.audit);
  parser.flag("--stop-on-violation", "With --live: end the run at the first violation",
              request.stop_on_violation);
  parser.option("--timeout", "SECONDS", "With --live: stop after this much host time",
                [&](const std::string& text) { request.timeout = parse_timeout(text); });
  keys::add_state_option(parser, request.state);
  add_routing_host_options(parser, request.routing);
  parser.option("--net", "user[,forward=HOST:GUEST]", "With --live: the ports to forward",
                [&](const std::string& text) { request.net = parse_network(text); });
}

std::optional<Request> parse_request(const Invocation& invocation) {
  Request request;
  std::vector<std::string> logs;
  std::vector<std::string> policy_lists;
  OptionParser parser("sva-emu replay", "Repeats a recorded run exactly.",
                      "Exit status: 0 it was faithful, 1 the added policies found something, 2 bad "
                      "usage or a\nmissing image, 3 interrupted, 4 it diverged. With --live, that "
                      "of the new run.");
  parser.operands("LOG", "The log that holds the run", logs);
  request.replay.add_to(parser);
  parser.repeated_option("--policy", "LIST",
                         "Add policies that only observe; with --live, the new run's policies",
                         policy_lists);
  parser.option("--to-violation", "ID", "Stop just before the instruction of this violation",
                [&](const std::string& text) {
                  request.replay.violation =
                      static_cast<store::ViolationId>(parse_whole_number(text, 1, kHighest));
                });
  parser.option("--to-instruction", "N", "Stop after this many instructions",
                [&](std::string text) {
                  std::erase(text, ',');  // as messages print it
                  request.instruction = parse_whole_number(text, 0, kHighest);
                });
  parser.path_option("--save", "Write a snapshot at the stop", request.save);
  debugger::gdb::add_gdb_option(parser, "Debug from the stop or the start, on this loopback port",
                                request.gdb_port);
  add_live_options(parser, request);
  parser.flag("--stats", "Print speed and JIT figures at the end", request.statistics);
  if (!parser.parse(invocation.arguments)) return std::nullopt;

  if (logs.size() != 1) throw InputError("name one log: sva-emu replay LOG");
  request.replay.log = logs.front();
  if (request.instruction && request.replay.violation) {
    throw InputError("--to-violation cannot be combined with --to-instruction");
  }
  for (const char* name : {"--audit", "--stop-on-violation", "--timeout", "--net", "--state",
                           "--trusted-terminal", "--route-to"}) {
    if (parser.given(name) && !request.live) throw InputError(fmt::format("{} needs --live", name));
  }
  if (request.gdb_port && !request.live && (!request.save.empty() || request.statistics)) {
    throw InputError("--gdb cannot be combined with --save or --stats, except with --live");
  }
  if (!policy_lists.empty()) request.policies = parse_policies(policy_lists);
  request.replay.observers = request.policies.value_or(std::vector<PolicyChoice>());
  return request;
}

cpu::Steps target_of(const Request& request, const Replay& replay) {
  for (const store::LoggedViolation& row : replay.violations()) {
    // A transfer may have been started before the snapshot that the run began with.
    if (row.id == request.replay.violation)
      return std::max(row.violation.instruction, replay.start());
  }
  const cpu::Steps target = request.instruction.value_or(replay.end());
  if (request.instruction && (target < replay.start() || target > replay.end())) {
    throw InputError(fmt::format("--to-instruction: the run goes from {} to {}",
                                 with_commas(replay.start()), with_commas(replay.end())));
  }
  return target;
}

RunSettings live_settings(const Request& request, const Replay& replay) {
  RunSettings settings = replay.settings();
  if (request.net && !settings.machine.net) {
    throw InputError("--net: the recorded machine has no network card, and none can be added");
  }
  if (request.net) settings.machine.net = request.net;
  if (request.policies) settings.policies = *request.policies;
  settings.audit = request.audit || (settings.audit && !request.policies);
  settings.stop_on_violation = request.stop_on_violation;
  settings.timeout = request.timeout;
  settings.state = request.state;
  settings.statistics = request.statistics;
  settings.continues = settings.continues.value_or(replay.source().id);
  settings.machine.disk_options.on_failure = say;
  settings.routing.terminal = request.routing.terminal;
  settings.routing.host_ports = request.routing.host_ports;
  check_routing(settings);
  return settings;
}

ExitStatus replay_to_stop(const Request& request, ReplaySession& session) {
  Replay& replay = session.replay();
  const cpu::Steps target = target_of(request, replay);
  if (!request.save.empty()) require_savable(replay.settings(), {request.save});
  const auto require_guest_to_go_on = [&](bool has_ended) {
    if (!has_ended || (!request.live && request.save.empty())) return;
    throw InputError(
        "the guest has ended there; stop earlier, with --to-violation or --to-instruction");
  };
  const std::optional<store::RunEnd>& end = replay.source().end;
  require_guest_to_go_on(target == replay.end() && end && end->exit_reason == "poweroff");

  const auto began = std::chrono::steady_clock::now();
  session.run_to(target);
  const Seconds elapsed = std::chrono::steady_clock::now() - began;
  const ExitStatus status = session.finish();
  for (const store::LoggedViolation& row : replay.violations()) {
    if (row.id != request.replay.violation) continue;
    say(fmt::format("the next instruction is that of violation {}, {}/{}",
                    static_cast<std::int64_t>(row.id), row.violation.policy, row.violation.rule));
  }
  if (request.statistics) {
    say_statistics(replay.machine(), request.replay.engine, replay.position() - replay.start(),
                   elapsed);
  }
  require_guest_to_go_on(replay.machine().has_ended());
  if (!request.save.empty()) {
    replay.snapshots().save({request.save});
    say("saved; carry on with: sva-emu --restore " + for_shell(request.save.string()));
  }
  return status;
}

// The new run begins with a snapshot, which its recording keeps. So it can be replayed whatever
// policies it has.
ExitStatus go_live(const Request& request, const Invocation& invocation) {
  std::optional<debugger::gdb::Connection> gdb(request.gdb_port);
  const ScratchFolder scratch;
  RunSettings settings;
  {
    ReplaySession session(request.replay, invocation.command_line, /*log_findings=*/false);
    settings = live_settings(request, session.replay());
    replay_to_stop(request, session);
    settings.restore = scratch / "live.snapshot";
    session.replay().snapshots().save_state(settings.restore);
  }
  settings.command = invocation.command_line;
  GuestRun guest(settings);
  emulator::HostConsole console({.pipe_patience = {}});
  say(fmt::format("the guest now runs live, with policy {}{}", names_of(settings.policies),
                  console.is_terminal() ? "; Ctrl-A x quits" : ""));
  return gdb ? debug_live(guest, console, *gdb) : guest.run(console);
}

// Observers stop the guest too, but a replay that goes back and forth logs nothing.
ExitStatus debug(const Request& request, const Invocation& invocation) {
  debugger::gdb::Connection gdb(*request.gdb_port);
  ReplaySession session(request.replay, invocation.command_line, /*log_findings=*/false);
  Replay& replay = session.replay();
  const bool has_stop = request.instruction || request.replay.violation;
  debug_replay(replay, has_stop ? target_of(request, replay) : replay.start(), gdb,
               [&] { session.flush_output(); });
  return ExitStatus::kClean;
}

}  // namespace

ExitStatus replay_command(const Invocation& invocation) {
  const std::optional<Request> request = parse_request(invocation);
  if (!request) return ExitStatus::kClean;
  if (request->live) return go_live(*request, invocation);
  if (request->gdb_port) return debug(*request, invocation);
  ReplaySession session(request->replay, invocation.command_line, /*log_findings=*/true);
  return replay_to_stop(*request, session);
}

}  // namespace tools
