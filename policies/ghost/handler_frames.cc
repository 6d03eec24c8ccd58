#include "policies/ghost/handler_frames.h"

#include <algorithm>
#include <utility>

namespace policies::ghost {
namespace {

std::uint64_t word_of(const sva::ThreadRegisters& registers, std::size_t index) {
  if (index == sva::kFrameRip) return registers.rip.value();
  return index == sva::kFrameFlags ? registers.flags : registers.general.at(index);
}

void set_word(sva::ThreadRegisters& registers, std::size_t index, std::uint64_t value) {
  if (index == sva::kFrameRip) {
    registers.rip = sva::Virtual(value);
  } else {
    (index == sva::kFrameFlags ? registers.flags : registers.general.at(index)) = value;
  }
}

}  // namespace

void show_to_handler(Memory& memory, Space& space, const sva::FramePlaces& places,
                     sva::ThreadRegisters interrupted, Waiting& waiting) {
  add_handlers_changes(waiting, interrupted);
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

void add_handlers_changes(const Waiting& waiting, sva::ThreadRegisters& registers) {
  for (const auto& [index, place, value] : waiting.changed) set_word(registers, index, value);
}

bool save_context(Memory& memory, Space& space, const sva::ContextPlaces& places,
                  const sva::ThreadRegisters& registers) {
  const auto put = [&](sva::Virtual place, std::uint64_t word) {
    return memory.write(space, place, std::as_bytes(std::span(&word, 1)));
  };
  for (std::size_t index = 0; index < places.registers.size(); ++index) {
    if (!put(places.registers[index], word_of(registers, index))) return false;
  }
  return put(places.length, places.good_length) && put(places.mark, sva::ContextPlaces::kSaved);
}

bool load_context(Memory& memory, Space& space, const sva::ContextPlaces& places,
                  sva::ThreadRegisters& registers) {
  std::uint64_t word = 0;
  const auto get = [&](sva::Virtual place) {
    return memory.read(space, place, std::as_writable_bytes(std::span(&word, 1)));
  };
  if (!get(places.mark) || word != sva::ContextPlaces::kSaved) return false;
  sva::ThreadRegisters loaded = registers;
  for (std::size_t index = 0; index < places.registers.size(); ++index) {
    if (!get(places.registers[index])) return false;
    set_word(loaded, index, word);
  }
  registers = loaded;
  return true;
}

}  // namespace policies::ghost
