// Reads the values that the command line and test cases spell alike. Each throws InputError.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

#include "emulator/machine.h"

namespace tools {

// The default command line for a kernel whose console is the screen.
inline constexpr std::string_view kScreenAppend = "console=tty0";

// "FILE ARGUMENTS", where a relative FILE lies in `folder`. Its name may have spaces.
emulator::BootModule parse_module(std::string_view text, const std::filesystem::path& folder = {});
// Leaves out the emulator's logs, each of which would otherwise come to hold its own copies.
emulator::ShareImage read_share(const std::filesystem::path& folder);
// "user", then any number of ",forward=HOST:GUEST".
emulator::NetworkOptions parse_network(std::string_view text);
std::string parse_device(std::string_view text);
// "default", or "SIZE,WAYS".
cpu::CacheGeometry parse_cache(std::string_view text);
emulator::ConsoleChoice parse_console(std::string_view text);

}  // namespace tools
