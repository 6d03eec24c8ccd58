#include "tools/output.h"

#include <unistd.h>
#include <cerrno>
#include <cstdio>
#include <string>
#include <system_error>
#include <utility>

#include "tools/text.h"

namespace tools {
namespace {

bool in_mid_line = false;  // one for the process, like the terminal

}  // namespace

void note_console_output(std::string_view output) {
  if (!output.empty()) in_mid_line = output.back() != '\n';
}

void start_line() {
  if (std::exchange(in_mid_line, false) && isatty(STDERR_FILENO) != 0) {
    static_cast<void>(std::fputc('\n', stderr));
  }
}

void say(std::string_view message) {
  // A closed stderr is no reason to end a run.
  static_cast<void>(std::fputs(("sva-emu: " + for_terminal(message) + "\n").c_str(), stderr));
}

void print(std::string_view text) {
  if (std::fwrite(text.data(), 1, text.size(), stdout) != text.size() || std::fflush(stdout) != 0) {
    throw std::system_error(errno, std::generic_category(), "cannot write to standard output");
  }
}

}  // namespace tools
