#include "monitors/control-flow/open_frames.h"

#include <array>
#include <cstdint>
#include <set>

namespace monitors {
namespace {

using Word = std::uint64_t;

// A guard page ends most stacks sooner.
constexpr std::uint64_t kLongestStack = 32 << 10;
constexpr std::size_t kMostStacks = 1U << 17;
constexpr std::size_t kMostFrames = 1U << 21;
constexpr std::uint8_t kInt3 = 0xcc;
constexpr sva::Virtual kBreakpoint(3);
constexpr sva::Virtual kAnyFault(14);

// What the processor pushes at an interrupt.
struct SavedState {
  sva::Virtual code;
  Word selector;
  Word flags;
  sva::Virtual stack;

  bool is_of_kernel() const {
    constexpr Word kAlwaysSet = 2;
    constexpr Word kDefinedFlags = 0x3f'7fd7;
    // Xen's is at the end of the GDT, and it keeps notes in the rest of the word.
    constexpr std::uint16_t kXenCode = 0xe008;
    return ((selector != 0 && selector % 8 == 0 && selector < sva::kPageSize) ||
            static_cast<std::uint16_t>(selector) == kXenCode) &&
           (flags & kAlwaysSet) != 0 && (flags & ~kDefinedFlags) == 0;
  }
};

bool is_code(const KernelMap& map, sva::Virtual address) {
  const Region* region = map.region_at(address);
  return region != nullptr && region->type == sva::FrameType::kCode;
}

}  // namespace

std::vector<sva::Frame> frames_on(std::vector<sva::Virtual> stacks, const AddressSpace& space,
                                  const KernelMap& map) {
  std::vector<sva::Frame> frames;
  std::set<sva::Virtual> found;
  for (std::size_t next = 0; next < stacks.size() && next < kMostStacks; ++next) {
    const sva::Virtual first = stacks[next];
    for (sva::Virtual slot = first;
         in_upper_half(slot) && slot - first < kLongestStack && frames.size() < kMostFrames;
         slot = slot + sizeof(Word)) {
      const auto word = space.read<sva::Virtual>(slot);
      if (!word) {
        break;
      }
      if (!is_code(map, *word) || !found.insert(slot).second) {
        continue;
      }
      frames.push_back({.stack = slot, .resumes_at = *word, .running = sva::Frame::kUnknown});
      if (const auto saved = space.read<SavedState>(slot); saved && saved->is_of_kernel()) {
        frames.push_back(
            {.stack = saved->stack,
             .resumes_at = *word,
             .running = space.read<std::uint8_t>(*word - 1) == kInt3 ? kBreakpoint : kAnyFault});
        stacks.push_back(saved->stack);
      }
    }
  }
  return frames;
}

}  // namespace monitors
