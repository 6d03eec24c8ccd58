// Types from DWARF, through libdw.
#pragma once

#include <memory>

#include "monitors/symbols/types.h"

struct Dwarf;

namespace monitors {

// `dwarf` must outlive the result. Units are read only as far as the questions need.
std::unique_ptr<Types> types_of(Dwarf* dwarf);

}  // namespace monitors
