// State whose size varies.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>

#include "cpu-model/state_visitor.h"
#include "emulator/input_error.h"

namespace emulator {

// For a string or a vector of bytes. Throws InputError rather than load more than `most`.
template <typename Sequence>
void visit_sequence(cpu::StateVisitor& visitor, std::string_view name, Sequence& sequence,
                    std::size_t most) {
  std::uint64_t size = sequence.size();
  visitor.field("size", size);
  if (visitor.loading() && size > most) {
    throw InputError("the saved state is damaged");
  }
  sequence.resize(size);
  visitor.bytes(name, std::as_writable_bytes(std::span(sequence)));
}

}  // namespace emulator
