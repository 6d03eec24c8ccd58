// The devices, and the rings and tables that they read. An input is a list of what a driver does.
#include <algorithm>
#include <array>

#include "emulator/devices/edu.h"
#include "emulator/devices/ide/ide_controller.h"
#include "emulator/devices/virtio/block.h"
#include "emulator/devices/virtio/entropy.h"
#include "emulator/devices/virtio/net.h"
#include "tests/emulator/devices/storage_board.h"
#include "tests/fuzz/target.h"

namespace fuzz {
namespace {

using cpu::Physical;
using u64 = std::uint64_t;

enum Action : std::uint8_t { kOut, kIn, kStore, kLoad, kWait, kReceive, kActions };

struct Step {
  std::uint16_t action;
  std::uint16_t size;
  std::uint32_t address;
  u64 value = 0;
};

// Where the test's board has each card's first BAR, and virtio's modern registers.
constexpr std::uint16_t kIde = 0xc000, kBlock = 0xd000, kNet = 0xd200, kEntropy = 0xd400;
constexpr std::uint16_t kModern = 0x100;
constexpr unsigned kEduSlot = 5;

struct AllDevices : emulator::StorageBoard {
  explicit AllDevices(bool with_iommu) : StorageBoard(0, with_iommu) {
    board.pci().configure();
    for (const auto [function, ports] :
         {std::pair(2U * 8, kBlock), {3 * 8, kNet}, {4 * 8, kEntropy}}) {
      pci_address = function;
      write_config(0x10, ports);
      write_config(0x14, ports + kModern);
    }
    for (const unsigned function : {9U, 2U * 8, 3U * 8, 4U * 8, kEduSlot * 8}) {
      pci_address = function;
      set_bus_mastering(true);
    }
  }

  void play(const Step& step) {
    std::array<u64, 2> data = {step.value, step.value};
    const auto bytes = std::as_writable_bytes(std::span(data));
    // A processor splits an access at the end of a page.
    const auto access =
        bytes.first(std::min<u64>(((step.size - 1U) % bytes.size()) + 1,
                                  cpu::kPageSize - Physical(step.address).page_offset()));
    const unsigned width = step.size >= 4 ? 4 : std::max<unsigned>(step.size & 2, 1);
    switch (step.action % kActions) {
      case kOut:
        return board.ports().write(step.address, width, step.value & (~0U >> (32 - 8 * width)));
      case kIn:
        return static_cast<void>(board.ports().read(step.address, width));
      case kStore:
        return static_cast<void>(gate.write({}, Physical(step.address), access));
      case kLoad:
        return static_cast<void>(gate.read({}, Physical(step.address), access));
      case kWait:
        return time.pass(cpu::Time(step.value % 2'000'000));
      default:
        if (net.has_room()) net.receive(Bytes(step.value % (net.kLongestFrame + 1)));
    }
  }

  void play(ByteView input) {
    for (u64 at = 0; const auto step = emulator::read_at<Step>(input, at); at += sizeof(Step)) {
      play(*step);
    }
  }

  bool has_written_disk() const { return disk.contents != Bytes(disk.size()); }

  emulator::MemoryDisk disk{8192};
  emulator::PatternDisk cd{1 << 20, true};
  emulator::RandomStream random{{}};
  unsigned frames_sent = 0;
  emulator::IdeController ide{board.ports(),      board.pci(),        time.clock,
                              board.isa_line(14), board.isa_line(15), {&disk, nullptr, &cd}};
  emulator::VirtioBlock block{board.pci(), 2, time.clock, disk};
  emulator::VirtioNet net{board.pci(), 3, time.clock, [this](ByteView) { ++frames_sent; }};
  emulator::VirtioEntropy entropy{board.pci(), 4, time.clock, random};
  emulator::Edu edu{board.pci(), kEduSlot, time.clock};
};

class Driver {
 public:
  Driver& out(std::uint32_t port, u64 value, std::uint16_t size = 1) {
    return add({kOut, size, port, value});
  }
  Driver& in(std::uint32_t port, std::uint16_t size = 1) { return add({kIn, size, port}); }
  Driver& store(u64 address, u64 value, std::uint16_t size = 8) {
    return add({kStore, size, static_cast<std::uint32_t>(address), value});
  }
  Driver& load(u64 address) { return add({kLoad, 4, static_cast<std::uint32_t>(address)}); }
  Driver& wait() { return add({kWait, 0, 0, 1'500'000}); }
  Driver& receive() { return add({kReceive, 0, 0, 60}); }
  Driver& descriptor(u64 table, u64 index, u64 address, u64 size, u64 flags) {
    return store(table + (16 * index), address)
        .store(table + (16 * index) + 8, size | flags << 32 | (index + 1) << 48);
  }

  Bytes steps;

 private:
  Driver& add(const Step& step) {
    emulator::append(steps, emulator::bytes_of(step));
    return *this;
  }
};

constexpr u64 kRing = 0x1000, kOffered = 0x2002, kTable = 0x4000, kRequest = 0x5000, kData = 0x6000;
constexpr u64 kNext = 1, kWritable = 2, kIndirect = 4;

Driver write_request(u64 table) {
  return Driver()
      .store(kRequest, 1)
      .store(kRequest + 8, 2)
      .store(kData, ~u64{0})
      .descriptor(table, 0, kRequest, 16, kNext)
      .descriptor(table, 1, kData, 512, kNext)
      .descriptor(table, 2, kData + 512, 1, kWritable)
      .store(kOffered, 1, 2);
}

Seeds virtio_seeds() {
  constexpr std::uint16_t kCommon = kBlock + kModern;
  return {write_request(kRing)
              .out(kBlock + 8, 1, 4)
              .out(kBlock + 16, 0, 2)
              .wait()
              .in(kBlock + 19)
              .steps,
          write_request(kTable)
              .descriptor(kRing, 0, kTable, 48, kIndirect)
              .out(kCommon + 8, 1, 4)
              .out(kCommon + 12, 3, 4)
              .out(kCommon + 24, 8, 2)
              .out(kCommon + 32, kRing, 4)
              .out(kCommon + 40, kOffered - 2, 4)
              .out(kCommon + 48, 0x3000, 4)
              .out(kCommon + 28, 1, 2)
              .out(kCommon + 60, 0, 2)
              .wait()
              .in(kCommon + 56)
              .steps,
          Driver()
              .descriptor(kRing, 0, kData, 100, kWritable)
              .store(kOffered, 1, 2)
              .out(kEntropy + 8, 1, 4)
              .out(kEntropy + 16, 0, 2)
              .out(kNet + 8, 1, 4)
              .receive()
              .wait()
              .descriptor(kRing, 0, kData, 100, 0)
              .out(kNet + 14, 1, 2)
              .out(kNet + 8, 1, 4)
              .out(kNet + 16, 1, 2)
              .wait()
              .steps};
}

bool take_virtio(ByteView input) {
  AllDevices pc(/*with_iommu=*/true);
  pc.play(input);
  return pc.has_written_disk() || pc.frames_sent != 0;
}

// The edu card reads through four levels, and interrupts through the remapping table.
Seeds vtd_seeds() {
  constexpr u64 kUnit = emulator::kIommuAddress.value(), kCard = emulator::kFirstPciMemory.value();
  constexpr u64 kRoot = 0x80000, kContexts = 0x81000, kQueue = 0x82000, kInterrupts = 0x83000;
  constexpr u64 kTop = 0x84000, kContext = kContexts + (u64{kEduSlot} * 8 * 16);
  Driver driver;
  driver.store(kRoot, kContexts | 1).store(kContext, kTop | 1).store(kContext + 8, 0x502);
  for (u64 table = kTop; table < kTop + 0x4000; table += 0x1000)
    driver.store(table, table + 0x1003);
  driver.store(kUnit + 0x20, kRoot)
      .store(kUnit + 0x90, kQueue)
      .store(kUnit + 0xb8, kInterrupts | 3);
  driver.store(kUnit + 0x18, 0xc700'0000, 4);
  driver.store(kCard + 0x80, 0x10).store(kCard + 0x88, 0x40000).store(kCard + 0x90, 8);
  driver.store(kCard + 0x98, 5, 4).wait();
  const Bytes transfer = driver.steps;

  driver.store(kQueue, 0x5'0032).store(kQueue + 16, 0x11).store(kQueue + 32, 0x14);
  driver.store(kQueue + 48, 0x7'0000'0035).store(kQueue + 56, kData).store(kUnit + 0x88, 64);
  driver.store(kInterrupts, 0x30'0001).store(0xfec00000, 0x19, 4).store(0xfec00010, 0x1'0000, 4);
  driver.store(0xfec00000, 0x18, 4).store(0xfec00010, 0, 4).out(0x3fc, 8).out(0x3f9, 2);
  driver.store(kCard + 0x80, 0x1000).store(kCard + 0x98, 1, 4).wait().load(kUnit + 0x220);
  driver.store(kUnit + 0x22c, 1U << 31, 4).store(kUnit + 0x208, u64{0xb} << 60);
  return {transfer, driver.store(kUnit + 0x28, u64{0xe} << 60).steps};
}

bool take_vtd(ByteView input) {
  AllDevices pc(/*with_iommu=*/true);
  bool translated = false;
  pc.board.dma().add_inspector({.allow = [&](const emulator::DmaAccess& access) {
    translated |= access.route != emulator::DmaRoute::kIommuTable &&
                  access.address.value() != access.bus_address.value();
    return true;
  }});
  pc.play(input);
  return translated;
}

// Each writes a sector by IDE's DMA, and then tries other ports.
Seeds port_seeds() {
  Driver disk;
  disk.store(kData, ~u64{0}).store(kTable, kData | u64{0x8000'0200} << 32).out(kIde + 4, kTable, 4);
  disk.out(0x1f2, 1).out(0x1f3, 2).out(0x1f6, 0xe0).out(0x1f7, 0xca).out(kIde, 1).wait();
  Driver cd = disk;
  cd.out(0x175, 8).out(0x177, 0xa0).wait().out(0x170, 0x28, 4).out(0x170, 0x1000, 4);
  cd.out(0x170, 1, 4).wait().in(0x170, 4).out(0x1f7, 0xec).wait().in(0x1f0, 2).out(0x3f6, 4);
  Driver board = disk;
  board.out(0x20, 0x11).out(0x21, 0x20).out(0x21, 4).out(0x21, 1).out(0x43, 0x34).out(0x40, 0);
  board.out(0x40, 4).in(0x40).out(0x61, 1).out(0x70, 0x0b).out(0x71, 0x72).in(0x71).wait();
  board.out(0x3fa, 0xc7).out(0x3fc, 0x18).out(0x3f8, 'a').in(0x3f8).out(0x64, 0xaa).in(0x60);
  board.out(0x3d4, 0x0e, 2).store(0xb8000, 'a').in(0x608, 4).out(0xcf8, 0x8000'2810, 4);
  return {cd.steps, board.out(0xcfc, 0xfd00'0000, 4).load(0xfd00'0000).steps};
}

bool take_ports(ByteView input) {
  AllDevices pc(/*with_iommu=*/false);
  pc.play(input);
  return pc.has_written_disk();
}

}  // namespace

std::vector<Target> device_targets() {
  return {{"virtio", 2000, virtio_seeds, take_virtio},
          {"vtd", 2000, vtd_seeds, take_vtd},
          {"ports", 2000, port_seeds, take_ports}};
}

}  // namespace fuzz
