// An ATA-6 hard disk with 512-byte sectors, addressed by CHS, LBA28 or LBA48.
#pragma once

#include <cstdint>
#include <optional>

#include "emulator/devices/ide/drive.h"
#include "emulator/disks/disk.h"

namespace emulator {

class AtaDisk final : public IdeDrive {
 public:
  AtaDisk(Disk& disk, unsigned unit) : IdeDrive(0, unit), disk_(disk) {}

  void visit(cpu::StateVisitor& visitor) override;

 private:
  struct SectorCommand;
  enum class Addressing : std::uint8_t { kChs, kLba28, kLba48 };

  struct State {
    std::uint64_t next_sector = 0;
    std::uint32_t sectors_left = 0;
    Addressing addressing = Addressing::kChs;
    std::uint8_t sectors_per_block = 16;  // of READ and WRITE MULTIPLE; 0 turns them off
    std::uint8_t heads = 16;
    std::uint8_t sectors_per_track = 63;
  };

  static const SectorCommand* find_sector_command(std::uint8_t command);

  void start(std::uint8_t command) override;
  void resume(std::uint8_t command) override;
  void start_sectors(const SectorCommand& command);
  void read_block(const SectorCommand& command);
  void write_block(const SectorCommand& command);
  std::size_t next_block_size(const SectorCommand& command) const;
  void pass(std::size_t bytes);
  void set_multiple_mode();
  void set_geometry();

  std::uint64_t sector_count() const;
  std::uint64_t cylinders(unsigned heads, unsigned sectors_per_track) const;
  std::optional<std::uint64_t> addressed_sector() const;
  void fail_at(std::uint64_t sector, std::uint8_t error);
  Identity identity() const;

  Disk& disk_;
  State state_;
};

}  // namespace emulator
