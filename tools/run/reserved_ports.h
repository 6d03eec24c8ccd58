// Free loopback ports for forward=0:GUEST. Each stays bound, without listening, so that the router
// can still bind it and no run beside this one is given the same.
#pragma once

#include <cstdint>
#include <vector>

#include "emulator/input/network_options.h"

namespace tools {

class ReservedPorts {
 public:
  ReservedPorts() = default;
  ~ReservedPorts();
  ReservedPorts(const ReservedPorts&) = delete;
  ReservedPorts& operator=(const ReservedPorts&) = delete;

  // Replaces each host port that is 0. Throws InputError if none is free.
  void choose_for(emulator::NetworkOptions& network);
  // Says which were chosen. Call it once the router listens.
  void announce() const;

 private:
  std::uint16_t reserve();

  std::vector<int> sockets_;
  std::vector<emulator::PortForward> chosen_;
};

}  // namespace tools
