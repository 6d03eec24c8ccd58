// A user's mistake: a bad option, or a missing or malformed file. It ends the program with
// status 2.
#pragma once

#include <stdexcept>

namespace emulator {

// The message is one sentence that names the cause, with no capital and no full stop, so that it
// can follow the program's name.
class InputError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace emulator
