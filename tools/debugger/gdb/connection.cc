#include "tools/debugger/gdb/connection.h"

#include <fmt/core.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cerrno>
#include <cstring>
#include <utility>

#include "emulator/input_error.h"
#include "tools/output.h"

namespace tools::debugger::gdb {
namespace {

constexpr int kPollMilliseconds = 50;
constexpr std::size_t kReadSize = 4096;
constexpr int kOn = 1;

bool would_block() {
  return errno == EAGAIN || errno == EINTR;
}

}  // namespace

Connection::Connection(std::uint16_t port)
    : socket_(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) {
  sockaddr_in address = {};
  address.sin_family = AF_INET;
  address.sin_port = htons(port);
  address.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = sizeof address;
  if (socket_ < 0 || setsockopt(socket_, SOL_SOCKET, SO_REUSEADDR, &kOn, sizeof kOn) != 0 ||
      bind(socket_, generic, size) != 0 || listen(socket_, 1) != 0 ||
      getsockname(socket_, generic, &size) != 0) {
    const std::string cause = std::strerror(errno);
    close();
    throw emulator::InputError(fmt::format("cannot listen for GDB on port {}: {}", port, cause));
  }
  port_ = ntohs(address.sin_port);
}

Connection::~Connection() {
  close();
}

void Connection::accept(KeepWaiting keep_waiting) {
  keep_waiting_ = std::move(keep_waiting);
  start_line();
  say(fmt::format("waiting for GDB: gdb -ex 'target remote 127.0.0.1:{}'", port_));
  while (wait_until(POLLIN)) {
    const int client = accept4(socket_, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (client >= 0) {
      close();
      socket_ = client;
      setsockopt(socket_, IPPROTO_TCP, TCP_NODELAY, &kOn, sizeof kOn);
      return;
    }
  }
}

void Connection::close() {
  if (is_open()) ::close(std::exchange(socket_, -1));
}

std::optional<std::string> Connection::receive() {
  while (is_open()) {
    std::optional<Received> received = next_unread();
    if (!received) {
      if (wait_until(POLLIN)) read_more();
    } else if (received->kind == Received::Kind::kPacket) {
      if (acknowledging_) write("+");
      if (received->contents != "QStartNoAckMode") return std::move(received->contents);
      send("OK");
      acknowledging_ = false;
    } else if (acknowledging_ && received->kind != Received::Kind::kInterrupt) {
      write(received->kind == Received::Kind::kResend ? last_sent_ : "-");
    }
  }
  return std::nullopt;
}

void Connection::send(std::string_view contents) {
  last_sent_ = framed(contents);
  write(last_sent_);
}

bool Connection::wants_attention() {
  if (read_ == unread_.size()) read_more();
  while (const std::optional<Received> received = next_unread()) {
    if (received->kind == Received::Kind::kInterrupt) return true;
  }
  return !is_open();
}

bool Connection::wait_until(short events) {
  while (is_open()) {
    pollfd wanted = {.fd = socket_, .events = events, .revents = 0};
    const bool ready = poll(&wanted, 1, kPollMilliseconds) > 0;
    if (!keep_waiting_()) {
      close();
    } else if (ready) {
      return true;
    }
  }
  return false;
}

std::optional<Received> Connection::next_unread() {
  while (read_ < unread_.size()) {
    if (std::optional<Received> received = reader_.take(unread_[read_++])) return received;
  }
  return std::nullopt;
}

void Connection::read_more() {
  unread_.resize(kReadSize);
  const ssize_t count = recv(socket_, unread_.data(), unread_.size(), 0);
  if (count == 0 || (count < 0 && !would_block())) close();
  unread_.resize(count > 0 ? count : 0);
  read_ = 0;
}

void Connection::write(std::string_view bytes) {
  while (!bytes.empty() && is_open()) {
    const ssize_t count = ::send(socket_, bytes.data(), bytes.size(), MSG_NOSIGNAL);
    if (count >= 0) {
      bytes.remove_prefix(count);
    } else if (would_block()) {
      wait_until(POLLOUT);
    } else {
      close();
    }
  }
}

}  // namespace tools::debugger::gdb
