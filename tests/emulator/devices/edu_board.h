// The fake board with an edu card, and a small driver for it.
#pragma once

#include <cstdint>

#include "emulator/devices/edu.h"
#include "tests/emulator/devices/storage_board.h"

namespace emulator {

struct EduBoard : StorageBoard {
  static constexpr unsigned kSlot = 4;
  static constexpr std::uint64_t kBuffer = 0x40000;
  static constexpr std::uint32_t kMasterAborted = 0x20000000;  // beside the PCI command

  explicit EduBoard(bool with_iommu = false)
      : StorageBoard(kSlot * 8, with_iommu), edu(board.pci(), kSlot, time.clock) {
    board.pci().configure();
    set_bus_mastering(true);
  }

  template <typename T = std::uint32_t>
  T load(cpu::Physical address) {
    T value = 0;
    gate.read({}, address, std::as_writable_bytes(std::span(&value, 1)));
    return value;
  }
  template <typename T>
  void store(cpu::Physical address, T value) {
    gate.write({}, address, bytes_of(value));
  }
  static cpu::Physical card(std::uint64_t offset) { return kFirstPciMemory + offset; }

  // Each says whether the card met no bus error.
  bool copy(std::uint64_t from, std::uint64_t to, std::uint64_t size, std::uint32_t command) {
    write_config(4, kMasterAborted | (read_config(4) & 0xffff));
    store(card(0x80), from);
    store(card(0x88), to);
    store(card(0x90), size);
    store(card(0x98), command);
    time.pass(Edu::kLatency);
    return (read_config(4) & kMasterAborted) == 0;
  }
  bool fetch(std::uint64_t address, std::uint64_t size = 8) {
    return copy(address, kBuffer, size, 1);
  }
  bool deposit(std::uint64_t address, std::uint64_t size = 8) {
    return copy(kBuffer, address, size, 3);
  }

  void enable_msi(std::uint64_t address, std::uint16_t data) {
    const std::uint8_t capability = read_config(0x34);
    write_config(capability + 4, address);
    write_config(capability + 8, address >> 32);
    write_config(capability + 12, data);
    write_config(capability, 1U << 16);
  }
  void raise() { store(card(0x60), 1U); }

  Sections sections() {
    Sections all = board_sections();
    all.add_component("edu", edu);
    return all;
  }

  Edu edu;
};

}  // namespace emulator
