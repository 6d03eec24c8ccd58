// sva-emu --guest IMAGE ..., and sva-emu --kernel FILE ...
#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <limits>

#include "emulator/input/host_console.h"
#include "emulator/input_error.h"
#include "monitors/injection/syntax.h"
#include "policies/registry.h"
#include "tools/commands/commands.h"
#include "tools/commands/machine_options.h"
#include "tools/commands/option_parser.h"
#include "tools/debugger/gdb/server.h"
#include "tools/integrity/request.h"
#include "tools/keys/state_folder.h"
#include "tools/output.h"
#include "tools/routing/request.h"
#include "tools/run/guest_run.h"
#include "tools/text.h"

namespace tools {
namespace {

std::string footer() {
  std::string text = "Policies:\n";
  for (const sva::PolicyDefinition& policy : policies::all()) {
    text += fmt::format("  {:<20}{}\n", policy.name, policy.summary);
  }
  text += "\nOther commands, each with its own --help:\n";
  for (const Command& command : kCommands) {
    text += fmt::format("  {:<11}{}\n", command.name, command.summary);
  }
  return text + R"(
The guest's console is stdin and stdout. On a terminal, Ctrl-A x quits.

Exit status: 0 powered off, 1 powered off with violations, 2 bad usage or input,
3 the guest did not finish, 4 the emulator failed. The highest that applies wins.)";
}

void add_run_options(OptionParser& parser, RunSettings& settings) {
  parser.repeated_path_option("--symbols", "A kernel or module file with symbols; may be repeated",
                              settings.symbols);
  parser.flag("--audit", "Log violations and deny nothing", settings.audit);
  parser.repeated_option("--inject", "'FUNCTION: TARGET=VALUE'",
                         "Corrupt the kernel there, as a bug would; may be repeated",
                         settings.injections);
  parser.flag("--stop-on-violation", "End the run at the first violation",
              settings.stop_on_violation);
  parser.path_option("--log", fmt::format("The log to add this run to (default {})", kDefaultLog),
                     settings.log);
  parser.option("--seed", "N", "Fix randomness and the start time, for a repeatable run",
                [&](const std::string& text) {
                  settings.seed =
                      parse_whole_number(text, 0, std::numeric_limits<std::uint64_t>::max());
                });
  parser.option("--timeout", "SECONDS", "Stop after this much host time",
                [&](const std::string& text) { settings.timeout = parse_timeout(text); });
  parser.flag("--stats", "Print speed and JIT figures at the end", settings.statistics);
  parser.flag("--perf-map", "Name compiled code for perf, in /tmp/perf-PID.map", settings.perf_map);
}

void add_snapshot_options(OptionParser& parser, RunSettings& settings, SaveRequest& save) {
  parser.path_option("--save", "Write a snapshot where the run is stopped", save.file);
  parser.option("--save-on", "TEXT", "Stop and save once the console has printed this",
                [&](const std::string& text) {
                  if (text.empty()) throw emulator::InputError("the text is empty");
                  save.on_text = text;
                });
  parser.flag("--incremental", "Save only what differs from the snapshot of --restore",
              save.incremental);
  parser.path_option("--restore", "Begin with a snapshot instead of booting", settings.restore);
  parser.repeated_path_option("--image", "Where an image of that snapshot is now; may be repeated",
                              settings.images);
}

void check_snapshot_options(const OptionParser& parser) {
  for (const auto& [name, needed] : {std::pair{"--save-on", "--save"},
                                     {"--incremental", "--save"},
                                     {"--image", "--restore"},
                                     {"--trust-code", "--restore"}}) {
    if (parser.given(name) && !parser.given(needed)) {
      throw emulator::InputError(fmt::format("{} needs {} FILE", name, needed));
    }
  }
  for (const char* name :
       {"--guest", "--kernel", "--initrd", "--append", "--module", "--disk", "--write-through",
        "--device", "--iommu", "--memory", "--cpus", "--cpu", "--cache", "--console", "--seed"}) {
    if (parser.given("--restore") && parser.given(name)) {
      throw emulator::InputError(fmt::format(
          "--restore cannot be combined with {}, because the snapshot holds the machine", name));
    }
  }
}

}  // namespace

ExitStatus run_command(const Invocation& invocation) {
  RunSettings settings = {.command = invocation.command_line};
  std::vector<std::string> policy_lists;
  bool version = false;
  OptionParser parser("sva-emu", "Runs an x86-64 guest under security policies.", footer());
  add_machine_options(parser, settings.machine);
  parser.repeated_option(
      "--policy", "LIST",
      fmt::format("Names, FILE.toml, FILE.cc or none, with commas or repeated (default {})",
                  names_of(default_policies())),
      policy_lists);
  std::vector<std::string> protect_texts;
  parser.repeated_option(
      "--protect", "PATH[=HOSTFILE]",
      "Run this guest program in ghost memory, pinned to that copy; may be repeated",
      protect_texts);
  std::filesystem::path routes;
  parser.path_option("--routes",
                     "Keep these files, sockets and streams of protected programs private", routes);
  add_routing_host_options(parser, settings.routing);
  add_run_options(parser, settings);
  keys::add_state_option(parser, settings.state);
  IntegrityRequest integrity;
  add_integrity_options(parser, integrity);
  bool trusts_code = false;
  parser.flag("--trust-code", "Run the C++ policies that the snapshot holds, as you", trusts_code);
  bool no_record = false;
  parser.flag("--no-record", "Keep only findings in the log, and nothing to replay", no_record);
  SaveRequest save;
  add_snapshot_options(parser, settings, save);
  std::optional<std::uint16_t> gdb_port;
  debugger::gdb::add_gdb_option(parser, "Wait for GDB on this loopback port; 0 picks one",
                                gdb_port);
  parser.flag("--version", "Print the version", version);
  if (!parser.parse(invocation.arguments)) return ExitStatus::kClean;
  if (version) {
    print(PACKAGE_STRING "\n");
    return ExitStatus::kClean;
  }
  settings.policies = policy_lists.empty() ? default_policies() : parse_policies(policy_lists);
  for (const std::string& fault : settings.injections) monitors::injection::parse(fault);
  settings.record = !no_record;
  check_snapshot_options(parser);
  if (!save.file.empty()) settings.save = save;
  if (settings.restore.empty()) {
    check_machine_options(parser);
  } else {
    settings = with_snapshot(settings, !policy_lists.empty());
    if (trusts_code) trust_code(settings.policies);
  }
  apply(integrity, settings);

  std::vector<ProtectedProgram> programs;
  for (const std::string& text : protect_texts) programs.push_back(parse_protected(text));
  protect(settings, programs);
  if (parser.given("--routes")) use_routes(read_routes(routes), settings);
  check_routing(settings);

  std::optional<debugger::gdb::Connection> gdb(gdb_port);
  GuestRun guest(settings);
  emulator::HostConsoleOptions console_options;
  if (!settings.seed) console_options.pipe_patience = {};
  emulator::HostConsole console(console_options);
  if (console.is_terminal()) say("Ctrl-A x quits");
  return gdb ? debug_live(guest, console, *gdb) : guest.run(console);
}

}  // namespace tools
