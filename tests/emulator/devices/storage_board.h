// The fake board with what the tests of storage controllers share.
#pragma once

#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "emulator/bytes.h"
#include "tests/emulator/devices/fake_board.h"
#include "tests/emulator/disks/memory_disk.h"

namespace emulator {

// Bytes that tell where they came from.
inline Bytes pattern(std::uint64_t offset, std::size_t size) {
  Bytes bytes(size);
  for (std::byte& byte : bytes) {
    const std::uint64_t mixed = ++offset * 0x9e3779b97f4a7c15;
    byte = static_cast<std::byte>((mixed ^ mixed >> 32) * mixed >> 56);
  }
  return bytes;
}

// A read-only `pattern` of any size, which may have a bad spot.
struct PatternDisk final : Disk {
  explicit PatternDisk(std::uint64_t bytes, bool iso = false) : byte_count(bytes), cd(iso) {}

  std::uint64_t size() const override { return byte_count; }
  bool is_iso() const override { return cd; }
  bool read(std::uint64_t offset, std::span<std::byte> into) override {
    std::ranges::copy(pattern(offset, into.size()), into.begin());
    return contains(offset, into.size()) && !(bad_byte && *bad_byte - offset < into.size());
  }
  bool write(std::uint64_t /*offset*/, ByteView /*data*/) override { return false; }
  bool flush() override { return true; }
  void visit(cpu::StateVisitor& /*visitor*/) override {}

  std::uint64_t byte_count;
  bool cd;
  std::optional<std::uint64_t> bad_byte;
};

struct StorageBoard : FakeBoard {
  // `function` is the slot times 8 plus the function number.
  explicit StorageBoard(unsigned function, bool with_iommu = false)
      : FakeBoard(with_iommu), pci_address(function) {}

  std::uint32_t read_config(std::uint8_t offset) {
    board.ports().write(0xcf8, 4, 0x80000000 | pci_address << 8 | offset);
    return board.ports().read(0xcfc, 4);
  }
  void write_config(std::uint8_t offset, std::uint32_t value) {
    read_config(offset);
    board.ports().write(0xcfc, 4, value);
  }
  void set_bus_mastering(bool enabled) { write_config(4, enabled ? 7 : 3); }

  template <typename T>
  void put(std::uint64_t address, const T& value) {
    gate.poke(cpu::Physical(address), bytes_of(value));
  }
  template <typename T>
  T get(std::uint64_t address) {
    return gate.peek<T>(cpu::Physical(address)).value();
  }
  Bytes memory(std::uint64_t address, std::size_t size) {
    const ByteView view = gate.view(cpu::Physical(address), size);
    return {view.begin(), view.end()};
  }

  // Refuses every access to the page, and notes who asked in `refused`.
  void guard(std::uint64_t page) {
    const WatcherId watcher = gate.add_watcher({.allow = [this](const MemoryAccess& access) {
      refused.emplace_back(access.who.kind, access.who.index);
      return false;
    }});
    gate.watch(watcher, cpu::Physical(page), cpu::kPageSize, Watch::kReadsAndWrites);
  }

  // All but the controller and its disks.
  Sections board_sections() {
    Sections sections;
    board.add_sections(sections);
    sections.add_component("ram", ram);
    sections.add_component("clock", time.clock);
    sections.add("steps", Sections::Role::kMachine,
                 [this](cpu::StateVisitor& visitor) { visitor.field("steps", time.steps); });
    return sections;
  }

  using Requesters = std::vector<std::pair<cpu::Requester::Kind, unsigned>>;

  unsigned pci_address;
  Requesters refused;
};

}  // namespace emulator
