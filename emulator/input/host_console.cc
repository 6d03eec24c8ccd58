#include "emulator/input/host_console.h"

#include <poll.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>
#include <system_error>
#include <utility>

namespace emulator {
namespace {

using std::chrono::nanoseconds;
using std::chrono::steady_clock;

constexpr char kEscapeKey = '\x01';  // Ctrl-A
// A pipe is read only as the guest needs it. A terminal is always read, for the escape key; beyond
// this much unread typing it too has to wait.
constexpr std::size_t kMostUnread = std::size_t{1} << 20;

// A negative descriptor only sleeps. Errors and hang-ups count as ready: the next call names them.
bool becomes_ready(int descriptor, short events, nanoseconds patience) {
  patience = std::min<nanoseconds>(patience, Console::kLongestWait);
  const timespec timeout = {.tv_sec = 0, .tv_nsec = patience.count()};
  pollfd request = {.fd = descriptor, .events = events, .revents = 0};
  return ppoll(&request, 1, &timeout, nullptr) > 0;
}

bool is_temporary(int error) {
  return error == EINTR || error == EAGAIN;
}

}  // namespace

HostConsole::HostConsole(const HostConsoleOptions& options) : options_(options) {
  if (isatty(options.input) != 0) {
    terminal_.emplace(options.input);
  }
}

void HostConsole::write(std::string_view output) {
  if (output_closed_) {
    return;
  }
  unsent_ += output;
  // Whole lines leave at once, to keep their place among the messages on stderr.
  if (output.ends_with('\n')) {
    send(nanoseconds(0));
  }
}

bool HostConsole::flush() {
  send(kLongestWait);
  return unsent_.empty();
}

void HostConsole::send(nanoseconds patience) {
  // A descriptor that is ready takes PIPE_BUF bytes without blocking.
  while (!unsent_.empty() &&
         becomes_ready(options_.output, POLLOUT, std::exchange(patience, nanoseconds(0)))) {
    const ssize_t sent =
        ::write(options_.output, unsent_.data(), std::min<std::size_t>(unsent_.size(), PIPE_BUF));
    if (sent >= 0) {
      unsent_.erase(0, sent);
    } else if (is_temporary(errno)) {
      return;
    } else {
      quit_reason_ = errno == EPIPE
                         ? "the console's output was closed"
                         : "the console's output failed: " + std::generic_category().message(errno);
      output_closed_ = true;
      unsent_.clear();
    }
  }
}

Console::Input HostConsole::input(std::size_t wanted) {
  if (unread_.size() < wanted && !input_ended_) {
    const bool patient = !is_terminal() && pipe_silence_ < options_.pipe_patience;
    const std::size_t before = unread_.size();
    const auto start = steady_clock::now();
    receive(patient ? options_.pipe_patience - pipe_silence_ : nanoseconds(0));
    if (patient) {
      pipe_silence_ =
          unread_.size() > before ? nanoseconds(0) : pipe_silence_ + (steady_clock::now() - start);
      if (unread_.size() < wanted && !input_ended_) {
        return Input::kUndecided;
      }
    }
  }
  if (!unread_.empty()) {
    return Input::kReady;
  }
  return input_ended_ ? Input::kNone : Input::kNotYet;
}

std::string HostConsole::read(std::size_t at_most) {
  std::string typed = unread_.substr(0, at_most);
  unread_.erase(0, typed.size());
  return typed;
}

void HostConsole::wait(nanoseconds at_most) {
  receive(at_most);
}

std::optional<std::string> HostConsole::quit_reason() {
  if (is_terminal()) {
    RawTerminal::reclaim();
    receive(nanoseconds(0));
  }
  return output_closed_ ? quit_reason_ : std::exchange(quit_reason_, std::nullopt);
}

void HostConsole::receive(nanoseconds patience) {
  const bool may_read = !input_ended_ && unread_.size() < kMostUnread &&
                        (!is_terminal() || RawTerminal::in_foreground());
  if (!becomes_ready(may_read ? options_.input : -1, POLLIN, patience)) {
    return;
  }
  std::array<char, 4096> buffer = {};
  const ssize_t size = ::read(options_.input, buffer.data(), buffer.size());
  if (size > 0) {
    const std::string_view keys(buffer.data(), size);
    if (is_terminal()) {
      std::ranges::for_each(keys, [this](char key) { take_key(key); });
    } else {
      unread_ += keys;
    }
  } else if (size == 0 || !is_temporary(errno)) {
    input_ended_ = true;
    if (is_terminal()) {
      quit_reason_ = "the terminal hung up";
    }
  }
}

void HostConsole::take_key(char key) {
  if (!std::exchange(after_escape_, false)) {
    after_escape_ = key == kEscapeKey;
    if (!after_escape_) {
      unread_ += key;
    }
  } else if (key == 'x' || key == 'X') {
    quit_reason_ = "Ctrl-A x";
  } else {
    unread_ += kEscapeKey;
    if (key != kEscapeKey) {
      unread_ += key;
    }
  }
}

}  // namespace emulator
