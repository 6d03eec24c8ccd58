#include "policies/ghost/handler_frames.h"

#include <algorithm>
#include <utility>

namespace policies::ghost {
namespace {

std::uint64_t word_of(const sva::ThreadRegisters& registers, std::size_t index) {
  if (index == sva::kFrameRip) return registers.rip.value();
  return index == sva::kFrameFlags ? registers.flags : registers.general.at(index);
}

}  // namespace

void show_to_handler(Memory& memory, Space& space, const sva::FramePlaces& places,
                     sva::ThreadRegisters interrupted, Waiting& waiting) {
  interrupted = with_handlers_changes(interrupted, waiting);
  waiting.in_frame.clear();
  for (std::size_t index = 0; index < places.size(); ++index) {
    const FrameWord word = {
        .index = index, .place = places[index], .value = word_of(interrupted, index)};
    const auto is_ghost = [&](sva::Virtual place) {
      return (space.traits_at(place) & Regions::kGhost) != 0;
    };
    if (is_ghost(word.place) && is_ghost(word.place + (sizeof word.value - 1)) &&
        memory.write(space, word.place, std::as_bytes(std::span(&word.value, 1)))) {
      waiting.in_frame.push_back(word);
    }
  }
}

void take_handlers_changes(Memory& memory, Space& space, Waiting& waiting) {
  for (FrameWord word : std::exchange(waiting.in_frame, {})) {
    const std::uint64_t shown = word.value;
    if (memory.read(space, word.place, std::as_writable_bytes(std::span(&word.value, 1))) &&
        word.value != shown) {
      std::erase_if(waiting.changed, [&](const FrameWord& old) { return old.index == word.index; });
      waiting.changed.push_back(word);
    }
  }
}

sva::ThreadRegisters with_handlers_changes(sva::ThreadRegisters registers, const Waiting& waiting) {
  for (const auto& [index, place, value] : waiting.changed) {
    if (index == sva::kFrameRip) {
      registers.rip = sva::Virtual(value);
    } else {
      (index == sva::kFrameFlags ? registers.flags : registers.general.at(index)) = value;
    }
  }
  return registers;
}

}  // namespace policies::ghost
