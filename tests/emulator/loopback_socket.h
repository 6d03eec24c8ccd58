// A TCP socket on the loopback address, for tests of forwarded ports.
#pragma once

#include <arpa/inet.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cstdint>

namespace emulator {

class LoopbackSocket {
 public:
  LoopbackSocket() = default;
  ~LoopbackSocket() { close(descriptor_); }
  LoopbackSocket(const LoopbackSocket&) = delete;
  LoopbackSocket& operator=(const LoopbackSocket&) = delete;

  // Gives the port, or 0 if it is taken. Asking for 0 takes any that is free.
  std::uint16_t listen_on(std::uint16_t port, std::uint32_t host = INADDR_LOOPBACK) const {
    sockaddr_in address = address_of(port, host);
    socklen_t size = sizeof address;
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    const bool bound = bind(descriptor_, generic, size) == 0 && listen(descriptor_, 1) == 0 &&
                       getsockname(descriptor_, generic, &size) == 0;
    return bound ? ntohs(address.sin_port) : 0;
  }
  bool connect_to(std::uint16_t port) const {
    const sockaddr_in address = address_of(port, INADDR_LOOPBACK);
    return connect(descriptor_, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0;
  }

 private:
  static sockaddr_in address_of(std::uint16_t port, std::uint32_t host) {
    return {
        .sin_family = AF_INET, .sin_port = htons(port), .sin_addr = {htonl(host)}, .sin_zero = {}};
  }

  int descriptor_ = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
};

inline std::uint16_t free_port() {
  return LoopbackSocket().listen_on(0);
}

}  // namespace emulator
