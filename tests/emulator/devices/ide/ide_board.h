// The fake board with an IDE controller, and a small driver for its primary channel.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>

#include "emulator/devices/ide/cdrom.h"
#include "emulator/devices/ide/ide_controller.h"
#include "tests/emulator/devices/storage_board.h"

namespace emulator {

struct IdeBoard : StorageBoard {
  enum Port : std::uint16_t {
    kData = 0x1f0,
    kError = 0x1f1,
    kFeatures = 0x1f1,
    kCount = 0x1f2,
    kLbaLow = 0x1f3,
    kLbaMid = 0x1f4,
    kLbaHigh = 0x1f5,
    kDevice = 0x1f6,
    kStatus = 0x1f7,
    kCommand = 0x1f7,
    kControl = 0x3f6,
    kDmaCommand = 0xd000,
    kDmaStatus = 0xd002,
    kDmaTable = 0xd004,
  };
  enum Status : std::uint8_t { kReady = 0x50, kFailed = 0x51, kWantsData = 0x58, kBusy = 0x80 };

  struct Region {
    std::uint32_t address;
    std::uint32_t size_and_flags;
  };
  static constexpr std::uint32_t kLast = 0x80000000;
  static constexpr std::uint32_t kTable = 0x1000;

  explicit IdeBoard(const IdeController::Disks& disks)
      : StorageBoard(kPiixSlot * 8 + 1),
        ide(board.ports(), board.pci(), time.clock, board.isa_line(14), board.isa_line(15), disks) {
    write_config(0x20, kDmaCommand);
    set_bus_mastering(true);
    route(14, 0x3e);
    route(15, 0x3f);
  }

  // Gives the status once the controller can do no more, and so acknowledges the interrupt.
  std::uint8_t wait() {
    time.pass(cpu::Time(10'000'000));
    return in(kStatus);
  }
  std::size_t interrupts() { return std::exchange(messages, {}).size(); }

  std::uint8_t run(std::uint8_t command) {
    out(kCommand, command);
    return wait();
  }
  void set_address(std::uint32_t address, std::uint8_t count) {
    out(kCount, count);
    out(kLbaLow, address & 0xff);
    out(kLbaMid, address >> 8 & 0xff);
    out(kLbaHigh, address >> 16 & 0xff);
  }
  void set_lba28(std::uint32_t sector, std::uint8_t count) {
    set_address(sector, count);
    out(kDevice, 0xe0 | sector >> 24);
  }
  void set_lba48(std::uint64_t sector, std::uint16_t count) {
    set_address(sector >> 24, count >> 8);
    set_address(sector & 0xffffff, count & 0xff);
    out(kDevice, 0x40);
  }
  // From the count register in the low byte, to the high address register.
  std::uint32_t task_file() { return board.ports().read(kCount, 4); }

  Bytes read_data(std::size_t size, unsigned width = 2) {
    Bytes data;
    while (data.size() < size) {
      const std::uint32_t value = board.ports().read(kData, width);
      append(data, bytes_of(value).first(width));
    }
    data.resize(size);
    return data;
  }
  void write_data(ByteView data) {
    for (std::size_t offset = 0; offset < data.size(); offset += 2) {
      board.ports().write(kData, 2, read_at<std::uint16_t>(data, offset).value());
    }
  }
  std::array<std::uint16_t, 256> read_identity() {
    return read_at<std::array<std::uint16_t, 256>>(read_data(512), 0).value();
  }

  void start_dma(bool to_memory, std::initializer_list<Region> regions) {
    gate.poke(cpu::Physical(kTable), std::as_bytes(std::span(regions)));
    out(kDmaCommand, 0);
    out(kDmaStatus, 0x06);
    board.ports().write(kDmaTable, 4, kTable);
    out(kDmaCommand, to_memory ? 0x09 : 0x01);
  }

  void send_packet(const Cdrom::Packet& packet, std::uint16_t byte_limit, bool dma = false) {
    out(kFeatures, dma ? 1 : 0);
    set_address(byte_limit << 8, 0);
    run(0xa0);
    write_data(bytes_of(packet));
  }

  IdeController ide;
};

}  // namespace emulator
