// The I/O port space. A port with no device reads as all ones and ignores writes.
#pragma once

#include <cstdint>
#include <functional>
#include <vector>

namespace emulator {

class PortBus {
 public:
  // Offsets count from the first port of the mapping.
  using ByteRead = std::function<std::uint8_t(unsigned offset)>;
  using ByteWrite = std::function<void(unsigned offset, std::uint8_t value)>;
  using WideRead = std::function<std::uint32_t(unsigned offset, unsigned size)>;
  using WideWrite = std::function<void(unsigned offset, unsigned size, std::uint32_t value)>;

  PortBus();

  // A wider access reaches these ports one byte at a time, lowest first.
  void map(std::uint16_t first, unsigned count, ByteRead read, ByteWrite write);
  // Takes the whole of any access that starts in the range, even if it ends beyond.
  void map_wide(std::uint16_t first, unsigned count, WideRead read, WideWrite write);
  // The same for every port that is not mapped, now or later. The offset is the port.
  void map_unclaimed(WideRead read, WideWrite write);

  // `size` is 1, 2 or 4 bytes.
  std::uint32_t read(std::uint16_t port, unsigned size);
  void write(std::uint16_t port, unsigned size, std::uint32_t value);

 private:
  struct Mapping {
    std::uint16_t first;
    bool wide;
    WideRead read;
    WideWrite write;
  };

  void add(Mapping mapping, unsigned count);
  const Mapping& mapping_at(std::uint16_t port) const { return mappings_[mapping_of_port_[port]]; }

  std::vector<Mapping> mappings_;  // the first is the open bus
  std::vector<std::uint16_t> mapping_of_port_;
};

}  // namespace emulator
