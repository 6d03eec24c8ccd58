// One GDB, connected over TCP on loopback.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "tools/debugger/gdb/packets.h"

namespace tools::debugger::gdb {

class Connection {
 public:
  // Asked several times a second while a call waits. False closes the connection.
  using KeepWaiting = std::function<bool()>;

  // Listens, on any free port for 0. Throws InputError if it cannot.
  explicit Connection(std::uint16_t port);
  ~Connection();
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;

  // Says where to connect, waits for GDB, and then stops listening.
  void accept(KeepWaiting keep_waiting);
  void close();
  bool is_open() const { return socket_ >= 0; }

  // Nothing once the connection is closed.
  std::optional<std::string> receive();
  void send(std::string_view contents);
  // While the guest runs: whether GDB has sent Ctrl-C, or has gone. Does not wait, and drops
  // packets.
  bool wants_attention();

 private:
  bool wait_until(short events);
  std::optional<Received> next_unread();
  void read_more();
  void write(std::string_view bytes);

  int socket_ = -1;  // the listening one, until `accept`
  std::uint16_t port_ = 0;
  KeepWaiting keep_waiting_;
  PacketReader reader_;
  std::string unread_;
  std::size_t read_ = 0;
  std::string last_sent_;
  bool acknowledging_ = true;
};

}  // namespace tools::debugger::gdb
