#pragma once

#include <string>
#include <string_view>

namespace emulator::store {

// Spells NUL, and each byte that is not part of well-formed UTF-8, as \xNN. Many SQLite clients
// fail on such text, or cut it short.
std::string as_utf8(std::string_view bytes);

}  // namespace emulator::store
