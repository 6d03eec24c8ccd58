// The stencils that stand for no instruction: the ways into, between and out of stitched blocks.
#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <utility>

#include "cpu-model/address.h"
#include "cpu-model/jit/stencils/arena.h"
#include "cpu-model/jit/stencils/stencil.h"
#include "cpu-model/probe.h"

namespace cpu {

// Where the targets of indirect branches have their code, by physical address. One for each mode.
struct TargetTable {
  static constexpr std::size_t kSize = 1U << 16;
  struct Entry {
    std::uint32_t frame = ~std::uint32_t{0};
    std::uint32_t code = 0;
  };

  void note(Physical address, const std::byte* code) {
    entries[(address.value() ^ address.page_number()) % kSize] = {
        static_cast<std::uint32_t>(address.page_number()),
        static_cast<std::uint32_t>(number_of(code))};
  }

  // Null if it has none.
  const std::byte* find(Physical address) const {
    const Entry entry = entries[(address.value() ^ address.page_number()) % kSize];
    return entry.frame == address.page_number()
               ? std::bit_cast<const std::byte*>(std::uintptr_t{entry.code})
               : nullptr;
  }

  std::array<Entry, kSize> entries;
};

// A "site" is the address of a Site, in kImmediate. kWide is a function of this program.
struct Glue {
  static const Glue& get();
  static constexpr std::size_t kCheckOfPageAt = 7;  // in change_page, once the page has changed

  Stencil begin_block;      // takes kImmediate steps, or else goes to kExit
  Stencil check_next_page;  // goes to kExit unless that maps kFrame
  Stencil jump;             // to kTaken
  Stencil change_page;      // by kImmediate bytes; to kTaken if that maps kFrame, or else to kExit
  Stencil jump_to_rdi;      // by the look_up at kTaken
  Stencil leave_at_site;    // by the leave at kTaken
  // Both call the step at kTaken, and go to the stopped at kExit if the block cannot carry on.
  Stencil step_here;
  Stencil step_aside;  // back to kNext

  // The parts of a Cue's test, which keep its word in rdx.
  Stencil cue_in_cpu;    // at kImmediate
  Stencil cue_in_host;   // at kWide
  Stencil load_for_cue;  // at kImmediate; goes to kExit unless the fast path has that
  // These go to kExit if the word has any bit, or no bit, of kImmediate.
  Stencil any_bit;
  Stencil no_bit;

  // These are placed once.
  Stencil enter;    // a RegionCode, whose entry point is an address
  Stencil leave;    // to a RegionCode with the site, and with the page in RIP
  Stencil stopped;  // to a RegionCode
  Stencil step;     // calls a function with the Cpu and site, for the steps left
  Stencil look_up;  // in the TargetTable at kImmediate; gives kExit if it misses
  Stencil missed;   // to a RegionCode, with RIP at the target
  Stencil far_jump;
};

using Fillings = std::initializer_list<std::pair<Hole, std::int64_t>>;

std::byte* place(const Stencil& glue, Arena& arena, Fillings fillings);
// Goes to `exit` if the cue is given, or may be.
void place_test(const Cue& cue, Arena& arena, std::int64_t exit);
// Fills holes of glue that was placed at `code`, again.
void refill(const Stencil& glue, std::byte* code, Fillings fillings);

}  // namespace cpu
