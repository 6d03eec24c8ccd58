// From an object file with one function to a stencil: its relocations become the holes.
#pragma once

#include <cstddef>
#include <optional>
#include <span>
#include <string>

#include "cpu-model/jit/stencils/stencil.h"

namespace cpu {

std::string symbol_of(Hole hole, std::size_t index = 0);
// Nothing if the code needs more than holes can give.
std::optional<Stencil> read_stencil(std::span<const std::byte> object_file);

}  // namespace cpu
