#include "tools/output.h"

#include <cerrno>
#include <cstdio>
#include <string>
#include <system_error>

#include "tools/text.h"

namespace tools {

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
