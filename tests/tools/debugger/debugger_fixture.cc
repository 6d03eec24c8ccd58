#include "tests/tools/debugger/debugger_fixture.h"

#include <fmt/core.h>

#include <regex>

#include "tools/text.h"

namespace tools {

std::string DebuggerTest::use_kernel(const std::string& name) {
  kernel_ = "kernels/" + name + ".elf";
  expect_status(0, "nm " + kernel_ +
                       R"( | awk '$3 ~ /^[a-z_]+$/ { print "set $" $3 " = 0x" $1 }')" +
                       " >symbols.gdb");
  return "--kernel " + kernel_ + " --memory 32M --seed 1 --policy none";
}

std::string DebuggerTest::address(const std::string& symbol) const {
  return "0x" + capture(read("symbols.gdb"), "\\$" + symbol + " = 0x0*(\\w+)");
}

Result DebuggerTest::debug(const std::string& arguments,
                           const std::vector<std::string>& commands) const {
  std::string options = kernel_.empty() ? "" : "-x symbols.gdb";
  for (const std::string& command : commands) options += " -ex " + for_shell(command);
  return shell(fmt::format(R"(
    : >guest.err
    sva-emu {} --gdb 0 >guest.out 2>guest.err &
    until place=$(grep -o '127.0.0.1:[0-9]*' guest.err); do
      kill -0 $! || {{ cat guest.err >&2; exit 99; }}
      sleep 0.02
    done
    gdb -nx -batch -iex 'set remotetimeout 120' -ex "target remote $place" {} 2>&1
    wait $!
    status=$?
    cat guest.err >&2
    exit $status)",
                           arguments, options));
}

void expect_in_order(std::string_view text, std::initializer_list<std::string> parts) {
  std::size_t place = 0;
  for (const std::string& part : parts) {
    place = text.find(part, place);
    ASSERT_NE(place, std::string_view::npos) << "no \"" << part << "\" at its place in\n" << text;
    place += part.size();
  }
}

std::string capture(const std::string& text, const std::string& pattern) {
  std::smatch match;
  EXPECT_TRUE(std::regex_search(text, match, std::regex(pattern))) << pattern << " in\n" << text;
  return match.empty() ? "" : match[1].str();
}

}  // namespace tools
