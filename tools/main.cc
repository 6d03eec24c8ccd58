#include <fcntl.h>
#include <fmt/core.h>
#include <unistd.h>

#include <csignal>
#include <exception>
#include <span>
#include <string>
#include <vector>

#include "emulator/input_error.h"
#include "tools/commands/commands.h"
#include "tools/exit_status.h"
#include "tools/text.h"

namespace tools {
namespace {

// Or else a file that we open would take the number of a closed stream, and get its output.
void fill_closed_streams() {
  int descriptor = 0;
  while (descriptor >= 0 && descriptor <= STDERR_FILENO) descriptor = open("/dev/null", O_RDWR);
  close(descriptor);
}

ExitStatus dispatch(std::span<char*> words) {
  Invocation invocation;
  std::vector<std::string> quoted = {"sva-emu"};
  for (const char* word : words) {
    invocation.arguments.emplace_back(word);
    quoted.push_back(for_shell(word));
  }
  invocation.command_line = join(quoted, " ");
  if (words.empty() || invocation.arguments.front().starts_with('-')) {
    return run_command(invocation);
  }

  const std::string name = invocation.arguments.front();
  invocation.arguments.erase(invocation.arguments.begin());
  std::vector<std::string> names;
  for (const Command& command : kCommands) {
    if (command.name == name) return command.run(invocation);
    names.emplace_back(command.name);
  }
  if (access(name.c_str(), F_OK) == 0) {
    throw emulator::InputError(
        fmt::format("'{}' is not a command; to boot it, put --guest or --kernel in front", name));
  }
  throw emulator::InputError(
      fmt::format("unknown command '{}'; {}", name, suggestion(name, names)));
}

}  // namespace
}  // namespace tools

int main(int argc, char** argv) {
  tools::fill_closed_streams();
  // A log that outgrows `ulimit -f` is then an error like a full disk.
  static_cast<void>(std::signal(SIGXFSZ, SIG_IGN));
  try {
    return static_cast<int>(tools::dispatch(std::span(argv, argc).subspan(argc > 0 ? 1 : 0)));
  } catch (const std::exception& error) {
    return static_cast<int>(tools::report_error(error));
  }
}
