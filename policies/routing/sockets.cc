// Private stream sockets. Their bytes, and who connects to whom, never reach the kernel.
#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <charconv>
#include <csignal>
#include <cstring>

#include "policies/routing/handlers.h"

namespace policies::routing {
namespace {

using Kind = Description::Kind;

constexpr std::uint64_t kInboxSize = 128 << 10;
constexpr std::size_t kMostConnections = 2048;
constexpr std::size_t kLongestBacklog = 128;

template <typename T>
T as(std::string_view bytes) {
  T value = {};
  std::memcpy(&value, bytes.data(), std::min(bytes.size(), sizeof value));
  return value;
}

std::string read_address(Call& call, sva::Virtual first, std::uint32_t size) {
  return first == sva::Virtual() || size > sizeof(sockaddr_storage) ? "" : call.read(first, size);
}

// As the routes write it, or empty.
std::string name_of(Call& call, const std::string& address) {
  const auto family = as<sa_family_t>(address);
  if (family == AF_UNIX && address.size() > sizeof family) {
    const std::string path = address.substr(sizeof family);
    if (path.front() == '\0') return "unix:@" + path.substr(1, path.find_last_not_of('\0'));
    return "unix:" + call.resolve(AT_FDCWD, path.substr(0, path.find('\0')));
  }
  std::array<char, INET6_ADDRSTRLEN> host = {};
  const auto four = as<sockaddr_in>(address);
  const auto six = as<sockaddr_in6>(address);
  if ((family != AF_INET && family != AF_INET6) || four.sin_port == 0) return "";
  const std::string port = ":" + std::to_string(ntohs(four.sin_port));
  if (family == AF_INET6 && !IN6_IS_ADDR_V4MAPPED(&six.sin6_addr)) {
    return "tcp:[" + std::string(inet_ntop(AF_INET6, &six.sin6_addr, host.data(), host.size())) +
           "]" + port;
  }
  const void* number =
      family == AF_INET ? static_cast<const void*>(&four.sin_addr) : &six.sin6_addr.s6_addr[12];
  return "tcp:" + std::string(inet_ntop(AF_INET, number, host.data(), host.size())) + port;
}

// The names that reach a socket which is bound to this one.
std::vector<std::string> names_reaching(const std::string& bound) {
  const std::string port = bound.substr(bound.rfind(':') + 1);
  if (bound == "tcp:0.0.0.0:" + port) return {bound, "tcp:127.0.0.1:" + port};
  if (bound == "tcp:[::]:" + port) return {bound, "tcp:[::1]:" + port, "tcp:127.0.0.1:" + port};
  return {bound};
}

// UDP has ports of its own.
std::optional<Methods> route_socket(Call& call, const std::string& name) {
  const Description* socket = call.described(call.integer(0));
  const std::uint32_t type = socket != nullptr ? socket->socket_type : 0;
  const bool is_stream = type == SOCK_STREAM || type == 0;
  if (name.empty() || (!is_stream && name.starts_with("tcp:"))) return std::nullopt;
  const auto methods = call.route(Resource::kNetwork, name);
  if (methods && !is_stream) throw failure(EPROTOTYPE);
  return methods;
}

Description* listener_for(World& world, const std::string& name) {
  for (auto& [id, description] : world.descriptions) {
    if (description.kind == Kind::kListening && description.name == name) return &description;
  }
  return nullptr;
}

// It has no name of its own, but programs want an address of the right family.
std::string clients_address(const std::string& servers) {
  std::string address = servers;
  if (as<sa_family_t>(servers) == AF_UNIX) {
    address.resize(sizeof(sa_family_t));
  } else {
    address.replace(offsetof(sockaddr_in, sin_port), sizeof(in_port_t), sizeof(in_port_t), '\xff');
  }
  return address;
}

// The size is kept, as making it writable may spoil it.
void give_address(Call& call, const std::string& address) {
  if (call[1] == 0) return;
  std::string& room = call.progress.data;
  if (room.empty()) room = call.read(call.address(2), sizeof(socklen_t));
  call.write(call.address(1), std::string_view(address).substr(0, as<socklen_t>(room)));
  call.write(call.address(2), Call::bytes_of(static_cast<socklen_t>(address.size())));
}

Connection::End& own_end(World& world, const Description& socket) {
  return world.connections.at(socket.connection).ends.at(socket.end);
}

Connection::End& other_end(World& world, const Description& socket) {
  return world.connections.at(socket.connection).ends.at(1 - socket.end);
}

void hear_host(World& world, const Description& socket) {
  Connection::End& own = own_end(world, socket);
  Connection::End& other = other_end(world, socket);
  if (!world.connections.at(socket.connection).leads_to_host || other.has_sent_all ||
      own.inbox.size() >= kInboxSize) {
    return;
  }
  const std::string heard =
      world.ask({.kind = Request::Kind::kReceive, .connection = socket.connection.value});
  if (heard.empty()) return;
  ++own.events;
  other.has_sent_all = !heard.starts_with(Request::kDone);
  own.inbox += heard.substr(1);
}

// How many of them are on their way, or nothing if nobody will ever read them.
std::optional<std::uint64_t> deliver(World& world, const Description& socket,
                                     std::string_view bytes) {
  Connection::End& other = other_end(world, socket);
  if (other.is_closed || own_end(world, socket).has_sent_all) return std::nullopt;
  if (!world.connections.at(socket.connection).leads_to_host) {
    other.inbox += bytes;
    ++other.events;
    return bytes.size();
  }
  const std::string left = world.ask(
      {.kind = Request::Kind::kSend, .bytes = bytes, .connection = socket.connection.value});
  if (left == Request::kFailed) return std::nullopt;
  std::uint64_t count = 0;
  std::from_chars(left.data(), left.data() + left.size(), count);
  // The host does not say when it has room again.
  if (count != 0) ++own_end(world, socket).events;
  return bytes.size() - std::min(count, bytes.size());
}

Step send(Call& call, const Description& socket, const Transfer& transfer) {
  std::uint64_t& done = call.counts.done;
  do {
    const std::string bytes =
        call.read(transfer.pieces, done, kInboxSize - other_end(call.world, socket).inbox.size());
    const auto sent = deliver(call.world, socket, bytes);
    if (!sent && done != 0) break;
    if (!sent) {
      const bool is_silent = (transfer.flags & MSG_NOSIGNAL) != 0 || call.counts.raised != 0;
      return is_silent ? failure(EPIPE) : call.raise(SIGPIPE);
    }
    if (*sent == 0 && transfer.size != 0) return wait_for_stream(call, socket, transfer.flags);
    done += *sent;
    call.counts.pauses = 0;
  } while (done < transfer.size);
  return answer(static_cast<std::int64_t>(done));
}

Step receive(Call& call, const Description& socket, const Transfer& transfer) {
  hear_host(call.world, socket);
  std::uint64_t& done = call.counts.done;
  std::string& inbox = own_end(call.world, socket).inbox;
  Connection::End& other = other_end(call.world, socket);
  const std::string_view part = std::string_view(inbox).substr(0, transfer.size - done);
  call.write(transfer.pieces, done, part);
  done += part.size();
  const bool peeks = (transfer.flags & MSG_PEEK) != 0;
  if (!peeks && !part.empty()) {
    inbox.erase(0, part.size());
    ++other.events;
  }
  const bool wants_all = (transfer.flags & MSG_WAITALL) != 0 && !peeks;
  const bool wants_more = done < transfer.size && (done == 0 || wants_all);
  return wants_more && !other.has_sent_all ? wait_for_stream(call, socket, transfer.flags)
                                           : answer(static_cast<std::int64_t>(done));
}

}  // namespace

bool is_private_address(Call& call, sva::Virtual address, std::uint32_t size) {
  return call.process.has_streams &&
         route_socket(call, name_of(call, read_address(call, address, size)));
}

std::uint64_t bytes_waiting(World& world, const Description& socket) {
  hear_host(world, socket);
  return own_end(world, socket).inbox.size();
}

Readiness readiness_of_socket(World& world, const Description& socket) {
  if (socket.kind != Kind::kConnected) {
    return {.events = socket.backlog.empty() ? 0U : POLLIN | POLLRDNORM, .changes = socket.events};
  }
  const bool has_bytes = bytes_waiting(world, socket) != 0;
  const Connection::End& own = own_end(world, socket);
  const Connection::End& other = other_end(world, socket);
  std::uint32_t events = 0;
  if (has_bytes || other.has_sent_all) events |= POLLIN | POLLRDNORM;
  if (other.inbox.size() < kInboxSize) events |= POLLOUT | POLLWRNORM;
  if (other.has_sent_all) events |= POLLRDHUP;
  if (other.is_closed || (other.has_sent_all && own.has_sent_all)) events |= POLLHUP;
  return {.events = events, .changes = own.events};
}

// The kernel binds it too, so that the name is taken and its file is there. It never listens.
Step bind_socket(Call& call) {
  const std::string address = read_address(call, call.address(1), call[2]);
  for (const std::string& name : names_reaching(name_of(call, address))) {
    const auto methods = route_socket(call, name);
    if (!methods) continue;
    call.require(*methods, Method::kBind, name);
    if (!call.has_begun()) return call.observe();
    Description& socket = call.describe(call.integer(0));
    if (call.result() < 0) return answer(call.result());
    if (socket.is_private()) return failure(EINVAL);
    socket.kind = Kind::kBound;
    socket.name = name;
    socket.address = address;
    socket.methods = *methods;
    socket.flags |= O_RDWR;
    return answer(0);
  }
  return call.forward();
}

Step listen_on(Call& call) {
  Description& socket = call.describe(call.integer(0));
  if (!socket.is_socket()) return failure(ENOTSOCK);
  if (socket.kind == Kind::kConnected) return failure(EINVAL);
  socket.kind = Kind::kListening;
  return answer(0);
}

Step connect_socket(Call& call) {
  World& world = call.world;
  const std::string address = read_address(call, call.address(1), call[2]);
  const std::string name = name_of(call, address);
  const auto methods = route_socket(call, name);
  if (const Description* known = call.described(call.integer(0));
      known != nullptr && known->is_private() && (known->kind != Kind::kBound || !methods)) {
    return failure(!known->is_socket()               ? ENOTSOCK
                   : known->kind == Kind::kConnected ? EISCONN
                                                     : EINVAL);
  }
  if (!methods) return call.forward();
  call.require(*methods, Method::kConnect, name);
  if (call.integer(0) < 0) return failure(EBADF);
  if (world.connections.size() >= kMostConnections) return failure(ENOBUFS);
  Description& socket = call.describe(call.integer(0));
  const Id<Connection> id = {world.next_number()};
  const std::string host =
      world.ask({.kind = Request::Kind::kConnect, .name = name, .connection = id.value});
  if (host == Request::kFailed) return failure(ECONNREFUSED);
  if (host.empty()) {
    Description* listener = listener_for(world, name);
    if (listener == nullptr) return failure(ECONNREFUSED);
    if (listener->backlog.size() >= kLongestBacklog) return wait_for_stream(call, socket);
    listener->backlog.push_back(id);
    ++listener->events;
  }
  world.connections[id] = {.ends = {{{.address = clients_address(address)}, {.address = address}}},
                           .leads_to_host = !host.empty()};
  socket.kind = Kind::kConnected;
  socket.name = name;
  socket.methods = *methods;
  socket.flags |= O_RDWR;
  socket.connection = id;
  return answer(0);
}

Step accept_connection(Call& call) {
  enum class Stage : std::uint8_t { kStart, kPublic, kMade };
  Description* listener = call.described(call.integer(0));
  if (call.stage<Stage>() == Stage::kPublic ||
      (!call.has_begun() && (listener == nullptr || !listener->is_private()))) {
    return make_descriptor(call);
  }
  if (listener == nullptr || listener->kind != Kind::kListening) return failure(EINVAL);
  if (call.has_begun() && call.result() < 0) return answer(call.result());
  if (listener->backlog.empty() && !call.has_begun()) return wait_for_stream(call, *listener);
  if (listener->backlog.empty()) {
    // Another thread has been quicker.
    call.counts.stage = 0;
    return {.purpose = Purpose::kPause, .errand = words(SYS_close, call.result())};
  }
  const Id<Connection> id = listener->backlog.front();
  give_address(call, call.world.connections.at(id).ends[0].address);
  const std::uint32_t flags =
      call.number() == SYS_accept4 ? call[3] & (SOCK_NONBLOCK | SOCK_CLOEXEC) : 0;
  if (!call.has_begun()) {
    return call.then(Stage::kMade,
                     words(SYS_socket, as<sa_family_t>(listener->address), SOCK_STREAM | flags, 0));
  }
  call.vet(call.result(), /*is_private=*/true);
  listener->backlog.erase(listener->backlog.begin());
  call.world.install(call.table, static_cast<std::int32_t>(call.result()),
                     Description{.kind = Kind::kConnected,
                                 .name = listener->name,
                                 .methods = listener->methods,
                                 .flags = O_RDWR | (flags & SOCK_NONBLOCK),
                                 .connection = id,
                                 .end = 1},
                     (flags & SOCK_CLOEXEC) != 0);
  return answer(call.result());
}

Step shut_down(Call& call) {
  const Description& socket = call.describe(call.integer(0));
  if (socket.kind != Kind::kConnected) return failure(socket.is_socket() ? ENOTCONN : ENOTSOCK);
  if (call[1] > SHUT_RDWR) return failure(EINVAL);
  Connection& connection = call.world.connections.at(socket.connection);
  if (call[1] != SHUT_WR) other_end(call.world, socket).has_sent_all = true;
  if (call[1] != SHUT_RD) own_end(call.world, socket).has_sent_all = true;
  if (call[1] != SHUT_RD && connection.leads_to_host) {
    call.world.ask({.kind = Request::Kind::kShutDown, .connection = socket.connection.value});
  }
  for (Connection::End& end : connection.ends) ++end.events;
  return answer(0);
}

Step name_socket(Call& call) {
  const Description& socket = call.describe(call.integer(0));
  const bool is_own = call.number() == SYS_getsockname;
  if (!socket.is_socket()) return failure(ENOTSOCK);
  if (socket.kind == Kind::kConnected) {
    give_address(call, (is_own ? own_end : other_end)(call.world, socket).address);
    return answer(0);
  }
  if (!is_own) return failure(ENOTCONN);
  give_address(call, socket.address);
  return answer(0);
}

Step transfer_on_socket(Call& call, Description& socket, const Transfer& transfer) {
  if ((transfer.flags & MSG_OOB) != 0) return failure(EOPNOTSUPP);
  return transfer.is_write ? send(call, socket, transfer) : receive(call, socket, transfer);
}

}  // namespace policies::routing
