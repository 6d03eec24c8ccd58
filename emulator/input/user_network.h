// The host's end of the guest's network: libslirp's router, on the host's clock and sockets. None
// of it is machine state. The guest gets its frames only through the journal.
#pragma once

#include <poll.h>

#include <chrono>
#include <deque>
#include <memory>
#include <vector>

#include "emulator/bytes.h"
#include "emulator/input/network_options.h"

struct Slirp;

namespace emulator {

class UserNetwork {
 public:
  // Throws InputError if a port cannot be bound.
  explicit UserNetwork(const NetworkOptions& options);
  UserNetwork(const UserNetwork&) = delete;
  UserNetwork& operator=(const UserNetwork&) = delete;

  void send(ByteView frame);
  // Serves the sockets, after sleeping until one is ready or the time is up.
  void poll(std::chrono::nanoseconds patience = {});

  bool has_frame() const { return !frames_.empty(); }
  Bytes take_frame();

 private:
  void keep(ByteView frame);

  std::deque<Bytes> frames_;  // for the guest
  std::vector<pollfd> sockets_;
  std::unique_ptr<Slirp, void (*)(Slirp*)> slirp_;
};

}  // namespace emulator
