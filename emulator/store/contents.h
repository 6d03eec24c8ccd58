// Files kept in a log by their contents: compressed, and in pieces that runs share. Private to the
// store.
#pragma once

#include <string>

#include "emulator/bytes.h"
#include "emulator/store/database.h"

namespace emulator::store {

// Within a transaction. Gives the SHA-256 by which they are found again.
std::string keep_contents(Database& database, ByteView contents);
// Throws BadLog unless they are whole.
Bytes read_contents(Database& database, const std::string& digest);

}  // namespace emulator::store
