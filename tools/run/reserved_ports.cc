#include "tools/run/reserved_ports.h"

#include <fmt/core.h>
#include <netinet/in.h>
#include <sys/socket.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "emulator/input_error.h"
#include "tools/output.h"

namespace tools {

ReservedPorts::~ReservedPorts() {
  std::ranges::for_each(sockets_, close);
}

std::uint16_t ReservedPorts::reserve() {
  sockaddr_in address = {
      .sin_family = AF_INET, .sin_port = 0, .sin_addr = {htonl(INADDR_LOOPBACK)}, .sin_zero = {}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  const int yes = 1;
  const int held = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (held >= 0) sockets_.push_back(held);
  if (held < 0 || bind(held, generic, size) != 0 || getsockname(held, generic, &size) != 0 ||
      setsockopt(held, SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) != 0) {
    throw emulator::InputError("cannot find a free port of 127.0.0.1 to forward: " +
                               std::generic_category().message(errno));
  }
  return ntohs(address.sin_port);
}

void ReservedPorts::choose_for(emulator::NetworkOptions& network) {
  for (emulator::PortForward& forward : network.forwards) {
    if (forward.host != 0) continue;
    forward.host = reserve();
    chosen_.push_back(forward);
  }
}

void ReservedPorts::announce() const {
  for (const auto& [host, guest] : chosen_) {
    say(fmt::format("forwarding 127.0.0.1:{} to the guest's port {}", host, guest));
  }
}

}  // namespace tools
