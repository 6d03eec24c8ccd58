// The ACPI tables that describe the board: RSDP, RSDT, XSDT, FADT, FACS, MADT and DSDT.
#pragma once

#include "cpu-model/address.h"
#include "emulator/bytes.h"

namespace emulator {

// One block, RSDP first, to be placed at the page `address`. PCI devices get the space above
// `low_ram_end`.
Bytes build_acpi_tables(cpu::Physical address, unsigned cpu_count, cpu::Physical low_ram_end);

}  // namespace emulator
