// The ACPI tables that describe the board: RSDP, RSDT, XSDT, FADT, FACS, MADT, DSDT and DMAR.
#pragma once

#include <cstddef>

#include "cpu-model/address.h"
#include "emulator/bytes.h"

namespace emulator {

inline constexpr std::size_t kAcpiRootPointerSize = 36;

// What differs from one machine to the next.
struct AcpiHardware {
  unsigned cpu_count = 1;
  unsigned card_count = 0;  // PCI devices from kFirstCardSlot on, each with INTA#
  // Whether to mention them. They exist either way.
  bool has_screen = true;
  bool has_keyboard = true;
  bool has_iommu = false;
};

// One block, RSDP first, to be placed at the page `address`. PCI devices get the space above
// `low_ram_end`.
Bytes build_acpi_tables(cpu::Physical address, const AcpiHardware& hardware,
                        cpu::Physical low_ram_end);

}  // namespace emulator
