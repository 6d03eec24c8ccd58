#include "emulator/input/raw_terminal.h"

#include <termios.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <cerrno>
#include <csignal>
#include <cstddef>
#include <cstdlib>

#include "cpu-model/check.h"

namespace emulator {
namespace {

// Those that end or stop a process unless it handles them.
constexpr std::array kSignals = {SIGHUP,  SIGINT,  SIGQUIT, SIGILL,    SIGTRAP, SIGABRT,
                                 SIGBUS,  SIGFPE,  SIGUSR1, SIGSEGV,   SIGUSR2, SIGPIPE,
                                 SIGALRM, SIGTERM, SIGXCPU, SIGVTALRM, SIGXFSZ, SIGPROF,
                                 SIGIO,   SIGPWR,  SIGSYS,  SIGTSTP};

// Signal handlers can reach only globals.
std::atomic<int> terminal = -1;
std::atomic<bool> is_raw = false;
termios original_mode;
std::array<bool, kSignals.size()> handled;
struct sigaction previous_continue_action;
// Lets the handler run after the stack has overflowed.
std::array<std::byte, std::size_t{1} << 16> signal_stack;

void handle(int number, void (*handler)(int)) {
  struct sigaction action = {};
  action.sa_handler = handler;
  action.sa_flags = SA_RESTART | SA_ONSTACK | SA_NODEFER;
  sigaction(number, &action, nullptr);
}

void enter_raw_mode() {
  if (!RawTerminal::in_foreground() || (!is_raw && tcgetattr(terminal, &original_mode) != 0)) {
    return;
  }
  termios raw = original_mode;
  cfmakeraw(&raw);
  raw.c_oflag = original_mode.c_oflag;
  is_raw = true;
  tcsetattr(terminal, TCSANOW, &raw);
}

void on_continue(int /*number*/) {
  const int interrupted_errno = errno;
  enter_raw_mode();
  errno = interrupted_errno;
}

void on_fatal_or_stop(int number) {
  const int interrupted_errno = errno;
  RawTerminal::restore();
  handle(number, SIG_DFL);
  std::raise(number);
  // Only a process that was suspended gets here.
  handle(number, on_fatal_or_stop);
  enter_raw_mode();
  errno = interrupted_errno;
}

void prepare_for_sudden_ends() {
  std::atexit(RawTerminal::restore);
  stack_t stack = {};
  if (sigaltstack(nullptr, &stack) == 0 && (stack.ss_flags & SS_DISABLE) != 0) {
    stack = {.ss_sp = signal_stack.data(), .ss_flags = 0, .ss_size = signal_stack.size()};
    sigaltstack(&stack, nullptr);
  }
}

}  // namespace

RawTerminal::RawTerminal(int descriptor) {
  cpu::check(terminal == -1, "one terminal is raw at a time");
  [[maybe_unused]] static const bool prepared = (prepare_for_sudden_ends(), true);
  terminal = descriptor;
  for (std::size_t i = 0; i < kSignals.size(); ++i) {
    struct sigaction current = {};
    sigaction(kSignals[i], nullptr, &current);
    handled[i] = current.sa_handler == SIG_DFL;
    if (handled[i]) {
      handle(kSignals[i], on_fatal_or_stop);
    }
  }
  sigaction(SIGCONT, nullptr, &previous_continue_action);
  handle(SIGCONT, on_continue);
  enter_raw_mode();
}

RawTerminal::~RawTerminal() {
  sigaction(SIGCONT, &previous_continue_action, nullptr);
  restore();
  terminal = -1;
  for (std::size_t i = 0; i < kSignals.size(); ++i) {
    if (handled[i]) {
      handle(kSignals[i], SIG_DFL);
    }
  }
}

bool RawTerminal::in_foreground() {
  // A terminal that is not the controlling one has no foreground, and is anybody's to use.
  const pid_t group = tcgetpgrp(terminal);
  return group <= 0 || group == getpgrp();
}

void RawTerminal::reclaim() {
  if (!is_raw) {
    enter_raw_mode();
  }
}

void RawTerminal::restore() {
  if (is_raw.exchange(false) && in_foreground()) {
    tcsetattr(terminal, TCSANOW, &original_mode);
  }
}

}  // namespace emulator
