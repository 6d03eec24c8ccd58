// What the user asks of the guest's network.
#pragma once

#include <cstdint>
#include <vector>

namespace emulator {

// A TCP port on the host's loopback address that leads to one of the guest's.
struct PortForward {
  std::uint16_t host = 0;
  std::uint16_t guest = 0;

  bool operator==(const PortForward&) const = default;
};

struct NetworkOptions {
  std::vector<PortForward> forwards = {};  // the guest cannot tell, so a replay needs none
};

}  // namespace emulator
