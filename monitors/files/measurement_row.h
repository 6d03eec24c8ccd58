#pragma once

#include <string_view>

#include "monitors/violation.h"
#include "sva/files.h"

namespace monitors {

// With the running process, and with the guest's text made harmless.
Measurement row_of(const sva::Measurement& file, std::string_view verdict, cpu::Steps position,
                   const sva::Guest& guest);

}  // namespace monitors
