// A CD-ROM drive on IDE: the PACKET protocol, by PIO or DMA, around a `Cdrom`.
#pragma once

#include <cstdint>

#include "emulator/devices/ide/cdrom.h"
#include "emulator/devices/ide/drive.h"
#include "emulator/disks/disk.h"

namespace emulator {

class AtapiDrive final : public IdeDrive {
 public:
  AtapiDrive(Disk& disc, unsigned unit) : IdeDrive(0xeb14, unit), cdrom_(disc) {}

  void abort() override;
  void visit(cpu::StateVisitor& visitor) override;

 private:
  struct State {
    std::uint16_t block_limit = 0;
    bool dma = false;
    bool awaiting_packet = false;
  };

  void start(std::uint8_t command) override;
  void resume(std::uint8_t command) override;
  void ask_for_packet();
  Identity identity() const;

  Cdrom cdrom_;
  State state_;
};

}  // namespace emulator
