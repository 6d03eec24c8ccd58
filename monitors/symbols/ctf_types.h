// FreeBSD's types, from CTF version 2 or 3. GNU's libctf reads a different format of the same name.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "monitors/symbols/types.h"

namespace monitors {

// Copies the bytes. Null if they are not such CTF.
std::unique_ptr<Types> parse_ctf(std::span<const std::byte> bytes);

}  // namespace monitors
