#include "tools/routing/host_sockets.h"

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <unistd.h>

#include <cerrno>

namespace tools {
namespace {

using policies::routing::Request;

std::string send_to(int socket, std::string_view bytes) {
  const ssize_t sent = send(socket, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
  if (sent < 0 && errno != EAGAIN) return std::string(Request::kFailed);
  const std::size_t left = bytes.size() - (sent < 0 ? 0 : sent);
  return left == 0 ? "" : std::to_string(left);
}

std::string receive_from(int socket) {
  std::string bytes(64 << 10, '\0');
  const ssize_t size = recv(socket, bytes.data(), bytes.size(), MSG_DONTWAIT);
  if (size < 0 && errno == EAGAIN) return "";
  return size > 0 ? std::string(Request::kDone) + bytes.substr(0, size)
                  : std::string(Request::kFailed);
}

}  // namespace

HostSockets::~HostSockets() {
  for (const auto& [connection, socket] : sockets_) close(socket);
}

std::string HostSockets::connect(const Request& request) {
  const auto port = ports_.find(std::string(request.name));
  if (port == ports_.end()) return "";
  const sockaddr_in address = {.sin_family = AF_INET,
                               .sin_port = htons(port->second),
                               .sin_addr = {htonl(INADDR_LOOPBACK)},
                               .sin_zero = {}};
  // The guest stands still meanwhile.
  const timeval patience = {.tv_sec = 2, .tv_usec = 0};
  const int yes = 1;
  const int made = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (made < 0) return std::string(Request::kFailed);
  setsockopt(made, SOL_SOCKET, SO_SNDTIMEO, &patience, sizeof patience);
  setsockopt(made, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes);
  if (::connect(made, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    close(made);
    return std::string(Request::kFailed);
  }
  sockets_[request.connection] = made;
  return std::string(Request::kDone);
}

std::string HostSockets::ask(const Request& request) {
  using enum Request::Kind;
  if (request.kind == kConnect) return connect(request);
  const auto found = sockets_.find(request.connection);
  if (found == sockets_.end()) return std::string(Request::kFailed);
  if (request.kind == kSend) return send_to(found->second, request.bytes);
  if (request.kind == kReceive) return receive_from(found->second);
  if (request.kind == kShutDown) {
    shutdown(found->second, SHUT_WR);
  } else {
    close(found->second);
    sockets_.erase(found);
  }
  return "";
}

}  // namespace tools
