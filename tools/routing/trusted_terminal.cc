#include "tools/routing/trusted_terminal.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <termios.h>
#include <unistd.h>

#include <cerrno>
#include <optional>
#include <system_error>
#include <utility>

#include "emulator/input_error.h"
#include "tools/output.h"

namespace tools {
namespace {

// The same by any name, /dev/tty included.
std::optional<unsigned> device_behind(int descriptor) {
  unsigned device = 0;
  return ioctl(descriptor, TIOCGDEV, &device) == 0 ? std::optional(device) : std::nullopt;
}

class HostTerminal final : public TrustedTerminal {
 public:
  explicit HostTerminal(const std::filesystem::path& device)
      : descriptor_(open(device.c_str(), O_RDWR | O_NOCTTY | O_NONBLOCK | O_CLOEXEC)) {
    if (descriptor_ < 0) {
      throw emulator::InputError(fmt::format("cannot open {}: {}", device.string(),
                                             std::generic_category().message(errno)));
    }
    const auto refuse = [&](std::string_view why) {
      close(descriptor_);
      throw emulator::InputError(fmt::format("{} {}", device.string(), why));
    };
    if (tcgetattr(descriptor_, &modes_) != 0) refuse("is not a terminal; `tty` names one");
    for (const int stream : {STDIN_FILENO, STDOUT_FILENO}) {
      if (device_behind(stream) && device_behind(stream) == device_behind(descriptor_)) {
        refuse("is the guest's console, which the guest can read and write");
      }
    }
    termios raw = modes_;
    cfmakeraw(&raw);
    tcsetattr(descriptor_, TCSANOW, &raw);
  }
  ~HostTerminal() override {
    // Keys that no program took must not reach the terminal's shell.
    tcflush(descriptor_, TCIFLUSH);
    tcsetattr(descriptor_, TCSANOW, &modes_);
    close(descriptor_);
  }
  HostTerminal(const HostTerminal&) = delete;
  HostTerminal& operator=(const HostTerminal&) = delete;

  // A terminal that is stuck must not hold the guest for ever.
  void show(std::string_view text) override {
    constexpr int kPatience = 2000;
    while (!text.empty()) {
      const ssize_t written = write(descriptor_, text.data(), text.size());
      pollfd room = {.fd = descriptor_, .events = POLLOUT, .revents = 0};
      if (written > 0) {
        text.remove_prefix(written);
        is_stuck_ = false;
      } else if (errno != EAGAIN || is_stuck_ || poll(&room, 1, kPatience) != 1) {
        if (!std::exchange(is_stuck_, true)) say("warning: the trusted terminal takes no output");
        return;
      }
    }
  }

  std::string typed() override {
    std::string keys(1024, '\0');
    const ssize_t size = read(descriptor_, keys.data(), keys.size());
    keys.resize(size < 0 ? 0 : size);
    return keys;
  }

  std::string window_size() override {
    winsize size = {};
    if (ioctl(descriptor_, TIOCGWINSZ, &size) != 0 || size.ws_row == 0) return "";
    return {reinterpret_cast<const char*>(&size), sizeof size};
  }

 private:
  int descriptor_;
  termios modes_ = {};
  bool is_stuck_ = false;
};

}  // namespace

std::shared_ptr<TrustedTerminal> open_trusted_terminal(const std::filesystem::path& device) {
  return std::make_shared<HostTerminal>(device);
}

}  // namespace tools
