// Linux's types, from BTF. libbpf checks the framing; every reference inside is checked here.
#pragma once

#include <cstddef>
#include <memory>
#include <span>

#include "monitors/symbols/types.h"

namespace monitors {

// Copies the bytes. Null if they are not BTF.
std::unique_ptr<Types> parse_btf(std::span<const std::byte> bytes);

}  // namespace monitors
