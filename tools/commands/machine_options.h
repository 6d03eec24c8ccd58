// The options that say which machine runs which guest.
#pragma once

#include "emulator/machine.h"
#include "tools/commands/option_parser.h"

namespace tools {

void add_machine_options(OptionParser& parser, emulator::MachineOptions& machine);
// After parsing. Throws InputError for options that conflict or would do nothing.
void check_machine_options(const OptionParser& parser);

}  // namespace tools
