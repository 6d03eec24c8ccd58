// Measurements as Linux's IMA lists them, in its ima-ng template, and the aggregate over them.
#pragma once

#include <string>
#include <string_view>

#include "emulator/store/records.h"

namespace tools {

// What a TPM's PCR 10 would hold in its SHA-256 bank, in hex. Before the first, it is empty.
std::string aggregate_after(std::string_view before, const emulator::store::Measurement& next);

// One entry of ascii_runtime_measurements, with its end, or of binary_runtime_measurements.
std::string as_ima_text(const emulator::store::Measurement& measurement);
std::string as_ima_binary(const emulator::store::Measurement& measurement);

}  // namespace tools
