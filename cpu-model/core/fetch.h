// Instruction fetch: from RIP to a decoded block, with the faults that this can raise.
//
// What the guest sees is one fetch for each instruction. Fetching once for each block is the same,
// because a block stays in one page, a hit in the TLB changes nothing, and whatever could change
// the outcome ends the block.
#pragma once

#include "cpu-model/core/block.h"
#include "cpu-model/core/code_cache.h"
#include "cpu-model/core/cpu.h"

namespace cpu {

// Null if anything at all needs a closer look. The caller has checked that the code is 64-bit.
[[gnu::always_inline]] inline Block* fetch_quickly(Cpu& cpu, const CodeCache& code) {
  const Virtual address(cpu.rip());
  if (!cpu.fast_view->allows(Access::kFetch, address, 1)) return nullptr;
  return code.find(cpu.mode.key(cpu.fast_view->code_at(address)));
}

Block& fetch_slowly(Cpu& cpu);

[[gnu::always_inline]] inline Block& fetch(Cpu& cpu, const CodeCache& code) {
  Block* block = cpu.mode.is_64_bit() && cpu.get_RF() == 0 ? fetch_quickly(cpu, code) : nullptr;
  return block != nullptr && !block->second_frame ? *block : fetch_slowly(cpu);
}

// The same, right after `previous` ran from `start` and nothing ended the block. In its own page,
// the TLB has nothing new to say.
[[gnu::always_inline]] inline Block& fetch_after(Cpu& cpu, const CodeCache& code, Block& previous,
                                                 Virtual start) {
  const Virtual address(cpu.rip());
  if (address.page() != start.page() || !cpu.mode.is_64_bit()) return fetch(cpu, code);
  Block*& neighbour = previous.neighbours[address - start == previous.size ? 0 : 1];
  if (neighbour != nullptr && neighbour->key == previous.key + (address - start)) return *neighbour;
  Block& next = fetch(cpu, code);
  if (!next.second_frame) neighbour = &next;
  return next;
}

}  // namespace cpu
