// The whole board on a fake bus: a test plays the processor.
#pragma once

#include <array>
#include <chrono>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "emulator/bytes.h"
#include "emulator/devices/board.h"
#include "tests/emulator/fake_caches.h"
#include "tests/emulator/fake_time.h"

namespace emulator {

struct FakeBoard {
  // A Wednesday, two seconds before a leap day.
  static constexpr std::chrono::sys_seconds kStart =
      std::chrono::sys_days(std::chrono::year(2024) / 2 / 29) - std::chrono::seconds(2);

  explicit FakeBoard(bool with_iommu = false) : has_iommu(with_iommu) {}

  std::uint8_t in(std::uint16_t port) { return board.ports().read(port, 1); }
  void out(std::uint16_t port, std::uint8_t value) { board.ports().write(port, 1, value); }

  std::uint32_t read_io_apic(std::uint32_t index) {
    gate.write({}, kIoApicAddress, bytes_of(index));
    std::uint32_t value = 0;
    gate.read({}, kIoApicAddress + 0x10, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }
  void write_io_apic(std::uint32_t index, std::uint32_t value) {
    gate.write({}, kIoApicAddress, bytes_of(index));
    gate.write({}, kIoApicAddress + 0x10, bytes_of(value));
  }
  // From now on, the pin's interrupts appear in `messages`.
  void route(unsigned pin, std::uint32_t entry = 0x30) { write_io_apic(0x10 + 2 * pin, entry); }

  bool has_iommu;
  bool pic_output = false;
  std::vector<cpu::InterruptMessage> messages;
  std::string sent;
  std::optional<Outcome> ending;

  FakeTime time;
  FakeCaches caches;
  Ram ram{1U << 20};
  MemoryGate gate{ram, caches};
  Board board{gate,
              time.clock,
              kStart,
              {.pic_output = [this](bool raised) { pic_output = raised; },
               .deliver =
                   [this](const cpu::InterruptMessage& message) {
                     messages.push_back(message);
                     return true;
                   },
               .serial_output = [this](char byte) { sent += byte; },
               .power = [this](const Outcome& outcome) { ending = outcome; }},
              has_iommu};
};

}  // namespace emulator
