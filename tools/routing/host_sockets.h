// The host's ends of private sockets: connections to the loopback ports that the user has named.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <utility>

#include "policies/routing/host.h"

namespace tools {

class HostSockets {
 public:
  explicit HostSockets(std::map<std::string, std::uint16_t> ports) : ports_(std::move(ports)) {}
  ~HostSockets();
  HostSockets(const HostSockets&) = delete;
  HostSockets& operator=(const HostSockets&) = delete;

  // A connection from before a snapshot is one that has ended.
  std::string ask(const policies::routing::Request& request);

 private:
  std::string connect(const policies::routing::Request& request);

  std::map<std::string, std::uint16_t> ports_;
  std::map<std::uint64_t, int> sockets_;
};

}  // namespace tools
