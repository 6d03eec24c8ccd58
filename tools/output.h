// Where the tools' own words go. Both flush at once.
#pragma once

#include <string_view>

namespace tools {

// One line on stderr, after the program's name, made safe for a terminal.
void say(std::string_view message);

// Let messages start on a line of their own, where they share a terminal with the guest.
void note_console_output(std::string_view output);
void start_line();

// On stdout, as it is. Throws if it cannot be written.
void print(std::string_view text);

}  // namespace tools
