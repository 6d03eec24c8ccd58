// Boots by SeaBIOS: its ROM, and all that the machine has only for its sake.
//
// The ROM lies at the top of 4 GiB. Its shadow below 1 MiB is plain RAM that starts as a copy: the
// host bridge's PAM registers say so, and cannot be changed.
#pragma once

#include <filesystem>
#include <string>

#include "emulator/boot/acpi_tables.h"
#include "emulator/boot/image_file.h"
#include "emulator/devices/board.h"
#include "emulator/devices/fw_cfg.h"
#include "emulator/devices/pci_function.h"
#include "emulator/memory/gate.h"
#include "emulator/state/sections.h"

namespace emulator {

struct FirmwareBoot {
  std::filesystem::path rom;
  unsigned boot_channel = 0;  // of the IDE controller, whose first drive is booted
  AcpiHardware hardware = {};
};

class Firmware {
 public:
  // RAM must be untouched. Throws InputError.
  Firmware(const FirmwareBoot& boot, MemoryGate& memory, Board& board, const PowerSwitch& power);

  // Tells one ROM from another.
  std::string identity() const;
  void add_sections(Sections& sections);

 private:
  void place_rom(MemoryGate& memory);
  void describe_memory(MemoryGate& memory, const AcpiHardware& hardware);
  void describe_boot(const FirmwareBoot& boot);

  ImageFile rom_;
  FwCfg config_;
  PciFunction power_function_;
};

}  // namespace emulator
