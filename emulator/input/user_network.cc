#include "emulator/input/user_network.h"

#include <fmt/core.h>
#include <slirp/libslirp.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <system_error>
#include <utility>

#include "emulator/devices/virtio/net.h"
#include "emulator/input_error.h"

namespace emulator {
namespace {

constexpr std::uint32_t kNetwork = 0x0a000200;  // 10.0.2.0/24
constexpr std::uint32_t kRouter = kNetwork + 2;
constexpr std::uint32_t kNameServer = kNetwork + 3;
constexpr std::uint32_t kGuest = kNetwork + 15;
// Beyond this many, frames are lost as on any network.
constexpr std::size_t kMostFrames = 4096;

constexpr std::array<std::pair<int, short>, 5> kEvents = {{{SLIRP_POLL_IN, POLLIN},
                                                           {SLIRP_POLL_OUT, POLLOUT},
                                                           {SLIRP_POLL_PRI, POLLPRI},
                                                           {SLIRP_POLL_ERR, POLLERR},
                                                           {SLIRP_POLL_HUP, POLLHUP}}};

in_addr address(std::uint32_t number) {
  return {htonl(number)};
}

int add_socket(int descriptor, int wanted, void* list) {
  auto& sockets = *static_cast<std::vector<pollfd>*>(list);
  pollfd& socket = sockets.emplace_back(pollfd{.fd = descriptor, .events = 0, .revents = 0});
  for (const auto& [theirs, ours] : kEvents) {
    socket.events = static_cast<short>(socket.events | ((wanted & theirs) != 0 ? ours : 0));
  }
  return static_cast<int>(sockets.size() - 1);
}

int events_of(int index, void* list) {
  const pollfd& socket = static_cast<std::vector<pollfd>*>(list)->at(index);
  int events = 0;
  for (const auto& [theirs, ours] : kEvents) {
    events |= (socket.revents & ours) != 0 ? theirs : 0;
  }
  return events;
}

// Only IPv6 would need timers.
SlirpCb callbacks_with(SlirpWriteCb send_packet) {
  SlirpCb callbacks = {};
  callbacks.send_packet = send_packet;
  callbacks.guest_error = [](const char*, void*) {};
  callbacks.clock_get_ns = [](void*) -> std::int64_t {
    return std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count();
  };
  callbacks.register_poll_fd = [](int, void*) {};
  callbacks.unregister_poll_fd = [](int, void*) {};
  callbacks.notify = [](void*) {};
  return callbacks;
}

}  // namespace

UserNetwork::UserNetwork(const NetworkOptions& options) : slirp_(nullptr, slirp_cleanup) {
  static const SlirpCb kCallbacks = callbacks_with([](const void* frame, size_t size, void* self) {
    static_cast<UserNetwork*>(self)->keep({static_cast<const std::byte*>(frame), size});
    return static_cast<ssize_t>(size);
  });
  SlirpConfig config = {};
  config.version = 1;
  config.in_enabled = true;
  config.vnetwork = address(kNetwork);
  config.vnetmask = address(0xffffff00);
  config.vhost = address(kRouter);
  config.vnameserver = address(kNameServer);
  config.vdhcp_start = address(kGuest);
  slirp_.reset(slirp_new(&config, &kCallbacks, this));
  for (const PortForward& forward : options.forwards) {
    if (slirp_add_hostfwd(slirp_.get(), 0, address(INADDR_LOOPBACK), forward.host, address(kGuest),
                          forward.guest) != 0) {
      const std::string cause = std::generic_category().message(errno);
      throw InputError(fmt::format("cannot forward port {} of 127.0.0.1: {}", forward.host, cause));
    }
  }
}

void UserNetwork::send(ByteView frame) {
  slirp_input(slirp_.get(), reinterpret_cast<const std::uint8_t*>(frame.data()),
              static_cast<int>(frame.size()));
}

void UserNetwork::poll(std::chrono::nanoseconds patience) {
  sockets_.clear();
  std::uint32_t milliseconds = 999;
  slirp_pollfds_fill(slirp_.get(), &milliseconds, add_socket, &sockets_);
  patience = std::min<std::chrono::nanoseconds>(patience, std::chrono::milliseconds(milliseconds));
  const timespec timeout = {.tv_sec = 0, .tv_nsec = patience.count()};
  const bool failed = ppoll(sockets_.data(), sockets_.size(), &timeout, nullptr) < 0;
  slirp_pollfds_poll(slirp_.get(), failed ? 1 : 0, events_of, &sockets_);
}

void UserNetwork::keep(ByteView frame) {
  if (frames_.size() < kMostFrames && frame.size() <= VirtioNet::kLongestFrame) {
    frames_.emplace_back(frame.begin(), frame.end());
  }
}

Bytes UserNetwork::take_frame() {
  Bytes frame = std::move(frames_.front());
  frames_.pop_front();
  return frame;
}

}  // namespace emulator
