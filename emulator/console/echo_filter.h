// Knows what the serial port has just said, so that the screen need not say it again.
#pragma once

#include <string>
#include <string_view>

#include "cpu-model/state_visitor.h"

namespace emulator {

class EchoFilter {
 public:
  void hear(char byte);
  void forget() { heard_.clear(); }
  // Drops the lines that were heard. Only letters and digits count, because the two consoles differ
  // in colours, tabs and wrapping. Short lines may match by chance, so they go only if `eager` or
  // if they were heard right after the last that went.
  std::string without_echoes(std::string_view text, bool eager);

  void visit(cpu::StateVisitor& visitor);

 private:
  // Picks the letters and digits that are no part of an escape sequence.
  struct Sieve {
    bool passes(char byte);
    bool in_sequence = false;
  };

  Sieve sieve_;
  std::string heard_;
  std::string last_echo_;
};

}  // namespace emulator
