// Where the tools' own words go. Both flush at once.
#pragma once

#include <string_view>

namespace tools {

// One line on stderr, after the program's name, made safe for a terminal.
void say(std::string_view message);

// On stdout, as it is. Throws if it cannot be written.
void print(std::string_view text);

}  // namespace tools
