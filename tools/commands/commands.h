// What can follow `sva-emu`. Each command has its own file, with its options and its help.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <vector>

#include "tools/exit_status.h"

namespace tools {

struct Invocation {
  std::vector<std::string> arguments;  // after the command's name
  std::string command_line;            // all of it, for the log
};

ExitStatus run_command(const Invocation& invocation);  // when no command is named
ExitStatus demo_command(const Invocation& invocation);
ExitStatus test_command(const Invocation& invocation);
ExitStatus log_command(const Invocation& invocation);
ExitStatus replay_command(const Invocation& invocation);
ExitStatus explain_command(const Invocation& invocation);
ExitStatus report_command(const Invocation& invocation);
ExitStatus allowlist_command(const Invocation& invocation);
ExitStatus label_command(const Invocation& invocation);
ExitStatus bench_command(const Invocation& invocation);
ExitStatus keygen_command(const Invocation& invocation);
ExitStatus sign_command(const Invocation& invocation);
ExitStatus private_command(const Invocation& invocation);
ExitStatus print_command(const Invocation& invocation);

struct Command {
  std::string_view name;
  std::string_view summary;
  ExitStatus (*run)(const Invocation&);
};

inline constexpr std::array kCommands = {
    Command{"demo", "Show an attack with and without protection", demo_command},
    Command{"test", "Run test cases", test_command},
    Command{"log", "List the violations in logs", log_command},
    Command{"replay", "Repeat a recorded run, with more policies if you like", replay_command},
    Command{"explain", "Say what happened at a violation, and what made it possible",
            explain_command},
    Command{"report", "Write an HTML page about a log", report_command},
    Command{"allowlist", "List the digests of a folder, of packages or of a run",
            allowlist_command},
    Command{"label", "Print the security.ima that --ima-hmac wants on files", label_command},
    Command{"bench", "Measure speed beside QEMU and Bochs, or what a policy costs", bench_command},
    Command{"keygen", "Make the machine key", keygen_command},
    Command{"sign", "Give a program a signature and an application key", sign_command},
    Command{"private", "Import and export the private files of --routes", private_command},
    Command{"print", "Print where the data is, the man page or a completion", print_command},
};

}  // namespace tools
