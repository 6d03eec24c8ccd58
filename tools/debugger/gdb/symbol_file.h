// An ELF file that tells GDB the names in a kernel or a module, at the addresses where it runs. It
// holds no code, so GDB reads all memory from the guest.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "emulator/bytes.h"
#include "monitors/symbols/symbol_table.h"

namespace tools::debugger::gdb {

// Each region becomes a segment. Symbols outside them are left out.
emulator::Bytes symbol_file(std::span<const sva::VirtualRange> regions,
                            std::span<const monitors::Symbol> symbols,
                            emulator::ByteView debug_frame);

// GDB prints names as they are, so all but letters, digits, '_' and '.' becomes '_'.
std::string harmless_name(std::string_view name);

}  // namespace tools::debugger::gdb
