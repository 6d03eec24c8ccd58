#include "emulator/devices/ide/ide_controller.h"

#include <memory>
#include <utility>

#include "emulator/devices/ide/ata_disk.h"
#include "emulator/devices/ide/atapi_drive.h"

namespace emulator {
namespace {

constexpr PciFunction::Identity kPiix3Ide = {0x8086, 0x7010, 0x01018000};
constexpr unsigned kBusMasterBar = 4;
constexpr unsigned kBusMasterPorts = 2 * BusMaster::kPorts;

constexpr std::uint8_t kPrimaryTiming = 0x40;
constexpr std::uint8_t kSecondaryTiming = 0x42;
constexpr std::uint8_t kSlaveTiming = 0x44;
constexpr std::uint16_t kChannelEnabled = 0x8000;

std::unique_ptr<IdeDrive> drive_for(const IdeController::Disks& disks, unsigned unit) {
  if (disks[unit] == nullptr) {
    return nullptr;
  }
  if (disks[unit]->is_iso()) {
    return std::make_unique<AtapiDrive>(*disks[unit], unit);
  }
  return std::make_unique<AtaDisk>(*disks[unit], unit);
}

}  // namespace

IdeController::IdeController(PortBus& ports, PciBus& pci, cpu::Clock& clock, InterruptLine primary,
                             InterruptLine secondary, const Disks& disks)
    : function_(kPiix3Ide),
      channels_{IdeChannel(ports, 0x1f0, clock, function_, std::move(primary),
                           {drive_for(disks, 0), drive_for(disks, 1)}),
                IdeChannel(ports, 0x170, clock, function_, std::move(secondary),
                           {drive_for(disks, 2), drive_for(disks, 3)})} {
  // The timings mean nothing here. The channels start enabled, for a boot without firmware.
  function_.preset(kPrimaryTiming, kChannelEnabled);
  function_.preset(kSecondaryTiming, kChannelEnabled);
  for (std::uint8_t offset = kPrimaryTiming; offset <= kSlaveTiming; ++offset) {
    function_.allow_writes(offset, 0xff);
  }
  function_.add_io_bar(
      kBusMasterBar, kBusMasterPorts,
      [this](unsigned offset, unsigned size) { return read_bus_masters(offset, size); },
      [this](unsigned offset, unsigned size, std::uint32_t value) {
        write_bus_masters(offset, size, value);
      });
  function_.add_bus_master("ide");
  function_.on_config_write([this](std::uint8_t) {
    for (IdeChannel& channel : channels_) {
      channel.settle();
    }
  });
  pci.attach(kPiixSlot, 1, function_);
}

std::uint32_t IdeController::read_bus_masters(unsigned offset, unsigned size) const {
  std::uint32_t value = 0;
  for (unsigned port = offset; port < offset + size && port < kBusMasterPorts; ++port) {
    const IdeChannel& channel = channels_[port / BusMaster::kPorts];
    const std::uint32_t byte = channel.read_bus_master(port % BusMaster::kPorts);
    value |= byte << (8 * (port - offset));
  }
  return value;
}

void IdeController::write_bus_masters(unsigned offset, unsigned size, std::uint32_t value) {
  for (unsigned port = offset; port < offset + size && port < kBusMasterPorts; ++port) {
    channels_[port / BusMaster::kPorts].write_bus_master(port % BusMaster::kPorts, value & 0xff);
    value >>= 8;
  }
}

void IdeController::visit(cpu::StateVisitor& visitor) {
  function_.visit(visitor);
  for (IdeChannel& channel : channels_) {
    channel.visit(visitor);
  }
}

}  // namespace emulator
