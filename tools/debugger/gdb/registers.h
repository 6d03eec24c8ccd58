// A CPU's registers as GDB numbers them. One list gives both their description and their values.
#pragma once

#include <string>
#include <vector>

#include "cpu-model/processors.h"

namespace tools::debugger::gdb {

// GDB's target.xml.
std::string target_description();

// The bytes of each register, by its number.
std::vector<std::string> register_values(const cpu::Processors& processors, cpu::CpuIndex cpu);

}  // namespace tools::debugger::gdb
