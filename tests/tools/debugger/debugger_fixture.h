// Drives the real sva-emu with the real gdb.
#pragma once

#include <initializer_list>
#include <string>
#include <string_view>
#include <vector>

#include "tests/tools/product.h"

namespace tools {

class DebuggerTest : public ProductTest {
 protected:
  // The options that run a bare-metal kernel. In GDB's commands, each of its symbols then is a
  // variable that holds the address: $counter.
  std::string use_kernel(const std::string& name);
  // In hex, as GDB and sva-emu print it.
  std::string address(const std::string& symbol) const;

  // Gives sva-emu's status, all that GDB printed, and sva-emu's stderr. Its stdout is in guest.out.
  Result debug(const std::string& arguments, const std::vector<std::string>& commands) const;

 private:
  std::string kernel_;
};

// Fails the test unless the text has all the parts, in this order.
void expect_in_order(std::string_view text, std::initializer_list<std::string> parts);
// What the first group of the regular expression matches. Fails the test if there is nothing.
std::string capture(const std::string& text, const std::string& pattern);

}  // namespace tools
