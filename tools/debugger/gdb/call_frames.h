// Linux's ORC rules as a DWARF .debug_frame section, with which GDB can unwind a kernel that has
// neither frame pointers nor debug information.
#pragma once

#include <span>

#include "emulator/bytes.h"
#include "monitors/unwind/orc.h"

namespace tools::debugger::gdb {

// Each row holds up to the next one. Those that are out of order or say nothing are left out.
emulator::Bytes debug_frame_of(std::span<const monitors::unwind::OrcTable::Row> rows);

}  // namespace tools::debugger::gdb
