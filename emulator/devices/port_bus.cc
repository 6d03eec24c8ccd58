#include "emulator/devices/port_bus.h"

#include <utility>

#include "cpu-model/check.h"

namespace emulator {
namespace {

constexpr unsigned kPortCount = 0x10000;

std::uint32_t mask_of(unsigned size) {
  return static_cast<std::uint32_t>((std::uint64_t{1} << (8 * size)) - 1);
}

}  // namespace

PortBus::PortBus() : mapping_of_port_(kPortCount) {
  map(0, 0, [](unsigned) { return std::uint8_t{0xff}; }, [](unsigned, std::uint8_t) {});
}

void PortBus::map(std::uint16_t first, unsigned count, ByteRead read, ByteWrite write) {
  add({first, false, [read = std::move(read)](unsigned offset, unsigned) { return read(offset); },
       [write = std::move(write)](unsigned offset, unsigned, std::uint32_t value) {
         write(offset, static_cast<std::uint8_t>(value));
       }},
      count);
}

void PortBus::map_wide(std::uint16_t first, unsigned count, WideRead read, WideWrite write) {
  add({first, true, std::move(read), std::move(write)}, count);
}

void PortBus::map_unclaimed(WideRead read, WideWrite write) {
  mappings_.front() = {0, true, std::move(read), std::move(write)};
}

void PortBus::add(Mapping mapping, unsigned count) {
  for (unsigned port = mapping.first; port < mapping.first + count; ++port) {
    cpu::check(mapping_of_port_.at(port) == 0, "a port has one device");
    mapping_of_port_[port] = static_cast<std::uint16_t>(mappings_.size());
  }
  mappings_.push_back(std::move(mapping));
}

std::uint32_t PortBus::read(std::uint16_t port, unsigned size) {
  if (const Mapping& mapping = mapping_at(port); mapping.wide) {
    return mapping.read(port - mapping.first, size) & mask_of(size);
  }
  std::uint32_t value = 0;
  for (unsigned byte = 0; byte < size; ++byte, ++port) {
    const Mapping& mapping = mapping_at(port);
    value |= (mapping.read(port - mapping.first, 1) & 0xff) << (8 * byte);
  }
  return value;
}

void PortBus::write(std::uint16_t port, unsigned size, std::uint32_t value) {
  if (const Mapping& mapping = mapping_at(port); mapping.wide) {
    mapping.write(port - mapping.first, size, value & mask_of(size));
    return;
  }
  for (unsigned byte = 0; byte < size; ++byte, ++port) {
    const Mapping& mapping = mapping_at(port);
    mapping.write(port - mapping.first, 1, (value >> (8 * byte)) & 0xff);
  }
}

}  // namespace emulator
