// All that a device has of memory. It knows only bus addresses, which nothing but the DmaGate turns
// into physical ones, and only that gate hands out a Dma, with the device's name built in.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "cpu-model/address.h"

namespace emulator {

using BusAddress = cpu::Address<struct BusSpace>;

// Bus, slot and function, as PCI packs them.
enum class DeviceId : std::uint16_t {};

// Tells apart the transfers that one device may have in hand at a time. Devices number their own.
enum class DmaJob : std::uint16_t {};

// An interrupt, as the write that carries it.
struct Msi {
  static constexpr std::uint32_t kWindow = 0xfee00000;
  static constexpr bool is_in_window(std::uint64_t address) {
    return address >> 20 == kWindow >> 20;
  }

  std::uint32_t address;
  std::uint32_t data;
};

class DmaGate;

class Dma {
 public:
  // Says that the running instruction starts this job, and so answers for its accesses.
  void begin(DmaJob job) const;

  // Any address and size are safe. False is a bus error: the transfer has stopped at the first
  // page that was refused, unmapped or not RAM, and the rest of a read is zeros.
  [[nodiscard]] bool read(DmaJob job, BusAddress address, std::span<std::byte> data) const;
  [[nodiscard]] bool write(DmaJob job, BusAddress address, std::span<const std::byte> data) const;
  // False if no local APIC accepted it.
  bool interrupt(Msi message) const;

 private:
  friend class DmaGate;
  Dma(DmaGate& gate, DeviceId device) : gate_(&gate), device_(device) {}

  DmaGate* gate_;
  DeviceId device_;
};

}  // namespace emulator
