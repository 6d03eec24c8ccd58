// Keeps a terminal in raw mode, and gives it back as it was on destruction, on exit(), on any fatal
// signal that can be caught, and for as long as the process is suspended. One may live at a time.
#pragma once

namespace emulator {

class RawTerminal {
 public:
  explicit RawTerminal(int descriptor);
  ~RawTerminal();
  RawTerminal(const RawTerminal&) = delete;
  RawTerminal& operator=(const RawTerminal&) = delete;

  // False while the process is a background job, which must leave the terminal alone.
  static bool in_foreground();
  // Enters raw mode if a background job has been brought forward, which no signal need announce.
  static void reclaim();
  // Safe in a signal handler, and when no terminal is held.
  static void restore();
};

}  // namespace emulator
