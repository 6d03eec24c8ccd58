// The two primitives that `sva-emu sign` and the verifier share.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "sva/keys.h"

namespace policies::ghost {

using Digest = std::array<std::byte, 32>;

Digest sha256(std::span<const std::byte> bytes);

// Encrypts or decrypts code that is linked at `address`: AES-256-CTR, counting from address 0.
void apply_code_stream(const sva::Key& key, std::uint64_t address, std::span<std::byte> code);

}  // namespace policies::ghost
