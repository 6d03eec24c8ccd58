#include "cpu-model/jit/stencils/tightening.h"

#include <Zydis/Zydis.h>

#include <algorithm>
#include <cstring>
#include <utility>

namespace cpu {
namespace {

struct HostInstruction {
  ZydisDecodedInstruction decoded = {};
  std::int64_t was_at = 0;
  std::vector<std::byte> bytes;
  std::vector<Patch> patches;  // from its own start

  bool jumps_to_hole() const { return decoded.raw.imm[0].is_relative != 0 && !patches.empty(); }
  bool jumps_to(Hole hole) const { return jumps_to_hole() && patches[0].hole == hole; }
  bool is_jump() const { return decoded.mnemonic == ZYDIS_MNEMONIC_JMP; }
  std::optional<std::int64_t> inner_target() const {
    if (decoded.raw.imm[0].is_relative == 0 || !patches.empty()) return std::nullopt;
    return was_at + decoded.length + decoded.raw.imm[0].value.s;
  }
};

using Listing = std::vector<HostInstruction>;

std::optional<Listing> list(const Stencil& stencil) {
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  Listing listing;
  for (std::span<const std::byte> rest = stencil.code; !rest.empty();) {
    HostInstruction& next = listing.emplace_back();
    if (ZYAN_FAILED(ZydisDecoderDecodeInstruction(&decoder, nullptr, rest.data(), rest.size(),
                                                  &next.decoded))) {
      return std::nullopt;
    }
    next.was_at = rest.data() - stencil.code.data();
    next.bytes.assign(rest.begin(), rest.begin() + next.decoded.length);
    for (Patch patch : stencil.patches) {
      patch.at -= next.was_at;
      if (patch.at < next.bytes.size()) next.patches.push_back(patch);
    }
    rest = rest.subspan(next.bytes.size());
  }
  return listing;
}

bool is_target(const Listing& listing, const HostInstruction& instruction) {
  return std::ranges::any_of(listing, [&](const HostInstruction& other) {
    return other.inner_target() == instruction.was_at;
  });
}

void shorten_register_offset(HostInstruction& instruction) {
  constexpr unsigned kLongOffset = 2;
  constexpr std::byte kLongToShort{0xc0};
  constexpr unsigned kSaved = 3;
  const ZydisDecodedInstructionRaw& raw = instruction.decoded.raw;
  const auto offset = std::ranges::find(instruction.patches, raw.disp.offset, &Patch::at);
  // EVEX scales its short offsets.
  if (offset == instruction.patches.end() || offset->hole >= Hole::kVector ||
      raw.modrm.mod != kLongOffset ||
      instruction.decoded.encoding == ZYDIS_INSTRUCTION_ENCODING_EVEX) {
    return;
  }
  instruction.bytes[raw.modrm.offset] ^= kLongToShort;
  const auto first = instruction.bytes.begin() + raw.disp.offset;
  instruction.bytes.erase(first, first + kSaved);
  offset->form = Patch::Form::kSigned8;
  for (Patch& later : instruction.patches) {
    if (later.at > raw.disp.offset) later.at -= kSaved;
  }
}

// A jump to a jump to a hole goes there at once, and what nothing reaches then is dropped.
void thread_jumps(Listing& listing) {
  constexpr std::byte kLongBranch{0x80};
  for (HostInstruction& jump : listing) {
    const auto target = std::ranges::find(listing, jump.inner_target(), &HostInstruction::was_at);
    const bool is_branch = jump.decoded.meta.category == ZYDIS_CATEGORY_COND_BR;
    if (target == listing.end() || !target->is_jump() || !target->jumps_to_hole() ||
        (!jump.is_jump() && !is_branch)) {
      continue;
    }
    jump.patches = target->patches;
    jump.bytes = target->bytes;
    if (!is_branch) continue;
    jump.bytes[0] = kLongBranch | static_cast<std::byte>(jump.decoded.opcode & 15);
    jump.bytes.insert(jump.bytes.begin(), std::byte{0x0f});
    ++jump.patches[0].at;
  }
  while (listing.size() > 1 && listing[listing.size() - 2].is_jump() &&
         !is_target(listing, listing.back())) {
    listing.pop_back();
  }
}

void fall_through(Listing& listing) {
  HostInstruction& last = listing.back();
  if (!last.is_jump() || !last.jumps_to_hole()) return;
  if (listing.size() > 1 && !is_target(listing, last)) {
    HostInstruction& branch = listing[listing.size() - 2];
    if (branch.decoded.meta.category == ZYDIS_CATEGORY_COND_BR && branch.jumps_to(Hole::kNext)) {
      branch.bytes[branch.patches[0].at - 1] ^= std::byte{1};  // the opposite condition
      std::swap(branch.patches[0].hole, last.patches[0].hole);
    }
  }
  if (last.jumps_to(Hole::kNext)) {
    last.bytes.clear();
    last.patches.clear();
    last.decoded = {};
  }
}

// False if a distance no longer fits.
bool aim_inner_jumps(Listing& listing) {
  const auto moved = [&](std::int64_t was_at) {
    std::int64_t at = 0;
    for (const HostInstruction& each : listing) {
      if (each.was_at < was_at) at += std::ssize(each.bytes);
    }
    return at;
  };
  for (HostInstruction& jump : listing) {
    if (const std::optional<std::int64_t> target = jump.inner_target()) {
      const std::int64_t distance = moved(*target) - moved(jump.was_at + 1);
      const auto& field = jump.decoded.raw.imm[0];
      if (field.size == 8 && distance != static_cast<std::int8_t>(distance)) return false;
      std::memcpy(&jump.bytes[field.offset], &distance, field.size / 8);
    }
  }
  return true;
}

}  // namespace

bool tighten(Stencil& stencil) {
  std::optional<Listing> listing = list(stencil);
  if (!listing || listing->empty()) return false;
  std::ranges::for_each(*listing, shorten_register_offset);
  const Listing shortened = *listing;
  thread_jumps(*listing);
  fall_through(*listing);
  if (!aim_inner_jumps(*listing)) {
    listing = shortened;
    aim_inner_jumps(*listing);
  }
  stencil.code.clear();
  stencil.patches.clear();
  for (const HostInstruction& instruction : *listing) {
    for (Patch patch : instruction.patches) {
      patch.at += stencil.code.size();
      stencil.patches.push_back(patch);
    }
    stencil.code.insert(stencil.code.end(), instruction.bytes.begin(), instruction.bytes.end());
  }
  return true;
}

}  // namespace cpu
