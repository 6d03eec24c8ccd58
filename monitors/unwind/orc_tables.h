// Where a Linux guest keeps its ORC tables. Other guests have none.
#pragma once

#include <optional>
#include <vector>

#include "monitors/inspection.h"
#include "monitors/unwind/backtrace.h"
#include "monitors/unwind/orc.h"

namespace monitors::unwind {

std::optional<OrcTable> orc_table_of(const Kernel& kernel);
std::optional<OrcTable> orc_table_of(const LoadedModule& module, const Kernel& kernel,
                                     const AddressSpace& space);

// By those tables, where there are any.
std::vector<Frame> backtrace(const Inspection& guest, const AddressSpace& space,
                             const cpu::Registers& registers);

}  // namespace monitors::unwind
