// sva-emu --guest IMAGE ..., and sva-emu --kernel FILE ...
#include <fmt/core.h>

#include <cstdint>
#include <limits>
#include <utility>

#include "emulator/input/host_console.h"
#include "emulator/input_error.h"
#include "policies/registry.h"
#include "tools/commands/commands.h"
#include "tools/commands/option_parser.h"
#include "tools/output.h"
#include "tools/run/guest_run.h"
#include "tools/text.h"

namespace tools {
namespace {

std::string footer() {
  std::string text = "Policies:\n";
  for (const sva::PolicyDefinition& policy : policies::all()) {
    text += fmt::format("  {:<8}{}\n", policy.name, policy.summary);
  }
  text += "\nOther commands, each with its own --help:\n";
  for (const Command& command : kCommands) {
    text += fmt::format("  {:<8}{}\n", command.name, command.summary);
  }
  return text + R"(
The guest's console is stdin and stdout. On a terminal, Ctrl-A x quits.

Exit status: 0 powered off, 1 powered off with violations, 2 bad usage or input,
3 the guest did not finish, 4 the emulator failed. The highest that applies wins.)";
}

void add_machine_options(OptionParser& parser, emulator::MachineOptions& machine) {
  using Text = const std::string&;
  cpu::ProcessorOptions& processors = machine.processors;
  parser.path_option("--guest", "A disk image or ISO, to boot by firmware", machine.guest);
  parser.path_option("--kernel", "A Linux bzImage, or a PVH or Multiboot ELF", machine.kernel);
  parser.path_option("--initrd", "Its initial RAM disk", machine.initrd);
  parser.option("--append", "TEXT", fmt::format("Its command line (default {})", kDefaultAppend),
                [&](Text text) { machine.command_line = text; });
  parser.option("--memory", "SIZE", "RAM, such as 512M (default 1G)",
                [&](Text text) { machine.memory_bytes = parse_memory(text); });
  parser.option("--cpus", "N", fmt::format("1 to {} (default 1)", cpu::kMaxCpus),
                [&](Text text) { processors.count = parse_whole_number(text, 1, cpu::kMaxCpus); });
  parser.option("--cpu", "MODEL",
                fmt::format("{} (default {})", join(cpu::model_names(), ", "), cpu::kDefaultModel),
                [&](Text text) { processors.model = parse_cpu_model(text); });
  parser.option("--engine", "NAME", "jit (default), interp, or lockstep to check one by the other",
                [&](Text text) { processors.engine.engine = parse_engine(text); });
}

void add_disk_options(OptionParser& parser, emulator::MachineOptions& machine) {
  parser.repeated_path_option("--disk", "A further image, as a virtio disk; may be repeated",
                              machine.disks);
  emulator::DiskOptions& disks = machine.disk_options;
  parser.flag("--write-through", "Let the guest change raw images, instead of an overlay",
              disks.write_through);
  parser.flag("--allow-outside-backing", "Allow backing files outside an image's own folder",
              disks.allow_outside_backing);
  disks.on_failure = say;
  disks.on_progress = [last_tenth = -1](const emulator::UnpackProgress& progress) mutable {
    if (std::exchange(last_tenth, progress.percent / 10) != progress.percent / 10) {
      say(fmt::format("unpacking {}: {}%", progress.source.string(), progress.percent));
    }
  };
}

void refuse_idle_options(const OptionParser& parser) {
  using emulator::InputError;
  if (!parser.given("--guest") && !parser.given("--kernel")) {
    throw InputError("name a guest with --guest or --kernel, or try `sva-emu demo` or --help");
  }
  for (const char* name : {"--kernel", "--initrd", "--append"}) {
    if (parser.given("--guest") && parser.given(name)) {
      throw InputError(fmt::format(
          "--guest cannot be combined with {}, because the image's own loader starts its kernel",
          name));
    }
  }
  for (const char* name : {"--write-through", "--allow-outside-backing"}) {
    if (parser.given(name) && !parser.given("--guest") && !parser.given("--disk")) {
      throw InputError(fmt::format("{} needs an image from --guest or --disk", name));
    }
  }
}

void add_run_options(OptionParser& parser, RunSettings& settings) {
  parser.flag("--audit", "Log violations and deny nothing", settings.audit);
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
}

}  // namespace

ExitStatus run_command(const Invocation& invocation) {
  RunSettings settings = {.command = invocation.command_line};
  std::vector<std::string> policy_lists;
  bool version = false;
  OptionParser parser("sva-emu", "Runs an x86-64 guest under security policies.", footer());
  add_machine_options(parser, settings.machine);
  add_disk_options(parser, settings.machine);
  parser.repeated_option("--policy", "LIST",
                         fmt::format("Names or none, with commas or repeated (default {})",
                                     names_of(default_policies())),
                         policy_lists);
  add_run_options(parser, settings);
  parser.flag("--version", "Print the version", version);
  if (!parser.parse(invocation.arguments)) return ExitStatus::kClean;
  if (version) {
    print(PACKAGE_STRING "\n");
    return ExitStatus::kClean;
  }
  settings.policies = policy_lists.empty() ? default_policies() : parse_policies(policy_lists);
  refuse_idle_options(parser);

  GuestRun guest(settings);
  emulator::HostConsoleOptions console_options;
  if (!settings.seed) console_options.pipe_patience = {};
  emulator::HostConsole console(console_options);
  if (console.is_terminal()) say("Ctrl-A x quits");
  return guest.run(console);
}

}  // namespace tools
