#include "monitors/frames/code_patches.h"

#include <Zydis/Zydis.h>

#include <algorithm>
#include <cstring>
#include <initializer_list>
#include <vector>

namespace monitors {
namespace {

constexpr std::uint8_t kInt3 = 0xcc;
constexpr std::uint8_t kNop = 0x90;
constexpr std::uint8_t kCall = 0xe8;
constexpr std::uint8_t kJump = 0xe9;
constexpr std::uint8_t kShortJump = 0xeb;
constexpr std::uint8_t kReturn = 0xc3;
constexpr std::uint8_t kTwoByteOpcode = 0x0f;
constexpr std::uint8_t kLock = 0xf0;
constexpr std::uint8_t kDsPrefix = 0x3e;
constexpr std::uint32_t kJumpSize = 5;
constexpr std::uint64_t kMaxFunctionSize = 1U << 18;

using Bytes = std::span<const std::uint8_t>;

bool is(Bytes code, std::initializer_list<std::uint8_t> bytes) {
  return std::ranges::equal(code, bytes);
}

bool is_nop(Bytes code) {
  return is(code, {0x66, kNop}) || is(code, {kTwoByteOpcode, 0x1f, 0x44, 0, 0}) ||
         std::ranges::count(code, kNop) == std::ssize(code);
}

ZydisDecoder make_decoder() {
  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  return decoder;
}

struct Branch {
  ZydisInstructionCategory category;
  sva::Virtual target;
};

// If the bytes are exactly one direct branch, with no prefix.
std::optional<Branch> as_branch(Bytes code, sva::Virtual address) {
  const ZydisDecoder decoder = make_decoder();
  ZydisDecodedInstruction decoded;
  if (!ZYAN_SUCCESS(
          ZydisDecoderDecodeInstruction(&decoder, nullptr, code.data(), code.size(), &decoded)) ||
      decoded.length != code.size() || decoded.raw.prefix_count != 0 ||
      decoded.raw.imm[0].is_relative == 0) {
    return std::nullopt;
  }
  return Branch{.category = decoded.meta.category,
                .target = address + code.size() + decoded.raw.imm[0].value.u};
}

}  // namespace

void CodePatches::consider(sva::Virtual address, std::span<const std::byte> bytes) {
  accepted_ = {};
  if (!bytes.empty() && bytes.size() <= kLongest) {
    Change change = {.address = address, .size = bytes.size()};
    std::memcpy(change.bytes.data(), bytes.data(), bytes.size());
    accepted_ = accept(change) ? change : Change();
  }
}

bool CodePatches::covers(const sva::MemoryAccess& write) const {
  const auto address = map_.address_of(write.bytes.first);
  const sva::VirtualRange accepted = {.first = accepted_.address, .size = accepted_.size};
  return write.road == sva::Road::kInstruction && address &&
         accepted.contains({.first = *address, .size = write.data.size()}) &&
         std::memcmp(&accepted_.bytes.at(*address - accepted.first), write.data.data(),
                     write.data.size()) == 0;
}

void CodePatches::forget(sva::VirtualRange bytes) {
  breakpoints_.erase(breakpoints_.lower_bound(bytes.first),
                     breakpoints_.lower_bound(bytes.first + bytes.size));
  accepted_ = bytes.contains(accepted_.address) ? Change() : accepted_;
}

void CodePatches::visit(sva::StateVisitor& visitor) {
  struct Entry {
    sva::Virtual address;
    Breakpoint breakpoint;
  };
  std::vector<Entry> entries;
  for (const auto& [address, breakpoint] : breakpoints_) {
    entries.push_back({.address = address, .breakpoint = breakpoint});
  }
  visitor.field("accepted patch", accepted_);
  visitor.field("breakpoints", entries);
  breakpoints_.clear();
  for (const Entry& entry : entries) {
    breakpoints_.emplace(entry.address, entry.breakpoint);
  }
}

bool CodePatches::accept(const Change& change) {
  const Region* region = map_.region_at(change.address);
  if (region == nullptr || region->type != sva::FrameType::kCode) {
    return false;
  }
  if (region->origin == sva::CodeOrigin::kGenerated) {
    return accept_generated(change);
  }
  if (const auto above = breakpoints_.upper_bound(change.address); above != breakpoints_.begin()) {
    auto& [address, breakpoint] = *std::prev(above);
    if (change.address - address < breakpoint.hidden ||
        (change.address == address + 1 && change.size == kJumpSize - 1)) {
      return accept_at_breakpoint(address, breakpoint, change);
    }
  }
  const PatchSite* site = region->site_around(change.address);
  if (site != nullptr ? fits_site(*site, change) : adds_preamble(change)) {
    return true;
  }
  const std::uint8_t old = code_at(change.address, 1)[0];
  const bool locks = change.bytes[0] == kLock && old == kDsPrefix;
  if (site != nullptr || change.size != 1 || (change.bytes[0] != kInt3 && !locks) ||
      !starts_instruction(*region, change.address)) {
    return false;
  }
  if (!locks) {
    breakpoints_[change.address] = {.original = {old}};
  }
  return true;
}

// Empty unless a preamble that starts here would end at an entry.
std::vector<std::uint8_t> CodePatches::preamble_from(sva::Virtual address) const {
  const Region* region = preamble_ ? map_.region_at(address) : nullptr;
  const auto entry = region == nullptr ? std::nullopt : region->function_around(address + kLongest);
  std::vector<std::uint8_t> bytes = entry > address ? preamble_(*entry) : decltype(bytes)();
  return address + bytes.size() == entry ? bytes : decltype(bytes)();
}

bool CodePatches::starts_preamble(sva::Virtual address) const {
  const std::vector<std::uint8_t> wanted = preamble_from(address);
  return !wanted.empty() &&
         std::ranges::equal(wanted, Bytes(code_at(address, wanted.size())).first(wanted.size()));
}

bool CodePatches::adds_preamble(const Change& change) const {
  return std::ranges::equal(preamble_from(change.address),
                            Bytes(change.bytes).first(change.size)) &&
         std::cmp_equal(std::ranges::count(code_at(change.address, change.size), kNop),
                        change.size);
}

bool CodePatches::fits_site(const PatchSite& site, const Change& change) const {
  const std::uint64_t offset = change.address - site.address;
  if (offset + change.size > site.size) {
    return false;
  }
  const Code before = code_at(site.address, site.size);
  Code after = before;
  std::copy_n(change.bytes.begin(), change.size, &after.at(offset));
  // A conditional tail call keeps its condition.
  if (site.size > kJumpSize && after[1] != before[1]) {
    return false;
  }
  if (after[0] != kInt3) {
    return is_form_of(site, after);
  }
  return (offset == 0 && change.size == 1) ||
         std::ranges::any_of(std::to_array<std::uint8_t>({kCall, kJump, kShortJump, kReturn,
                                                          kTwoByteOpcode, 0x66, 0x2e, kNop}),
                             [&](std::uint8_t opcode) {
                               after[0] = opcode;
                               return is_form_of(site, after);
                             });
}

bool CodePatches::is_form_of(const PatchSite& site, const Code& code) const {
  const Bytes bytes = Bytes(code).first(site.size);
  const auto branch = as_branch(bytes, site.address);
  const auto is_branch = [&](ZydisInstructionCategory category) {
    return branch && branch->category == category;
  };
  switch (site.kind) {
    case PatchSite::Kind::kBranch:
      return is_nop(bytes) ||
             (is_branch(ZYDIS_CATEGORY_UNCOND_BR) && branch->target == site.target);
    case PatchSite::Kind::kCall:
      // The last form clears EAX, in place of a call that would return 0.
      return is_nop(bytes) ||
             (is_branch(ZYDIS_CATEGORY_CALL) &&
              (map_.is_entry(branch->target) || starts_preamble(branch->target))) ||
             is(bytes, {0x2e, 0x2e, 0x2e, 0x31, 0xc0});
    case PatchSite::Kind::kTailCall:
      return is(bytes, {kReturn, kInt3, kInt3, kInt3, kInt3}) ||
             (is_branch(site.size > kJumpSize ? ZYDIS_CATEGORY_COND_BR
                                              : ZYDIS_CATEGORY_UNCOND_BR) &&
              map_.is_entry(branch->target));
  }
  return false;
}

// Such code lists no sites and no functions, so a site is known by what it holds.
bool CodePatches::accept_generated(const Change& change) {
  const sva::Virtual address = change.size == 1 ? change.address : change.address - 1;
  const auto site = [address](PatchSite::Kind kind) {
    return PatchSite{.address = address, .target = {}, .kind = kind, .size = kJumpSize};
  };
  const PatchSite call = site(PatchSite::Kind::kCall);
  const PatchSite jump = site(PatchSite::Kind::kTailCall);
  const Code before = code_at(address, kJumpSize);
  const bool is_site = before[0] == kInt3 ? breakpoints_.contains(address)
                                          : is_form_of(call, before) || is_form_of(jump, before);
  if (!is_site || !(fits_site(call, change) || fits_site(jump, change))) {
    return false;
  }
  if (change.size == 1 && change.bytes[0] == kInt3) {
    breakpoints_[address] = {.original = before};
  } else if (change.size == 1) {
    breakpoints_.erase(address);
  }
  return true;
}

bool CodePatches::accept_at_breakpoint(sva::Virtual address, Breakpoint& breakpoint,
                                       const Change& change) {
  Code code = code_at(address, kJumpSize);
  const bool is_detour = breakpoint.hidden == kJumpSize;
  if (change.address == address && change.size == 1) {
    if (!is_detour && change.bytes[0] == breakpoint.original[0] &&
        is_restored(address, breakpoint)) {
      breakpoints_.erase(address);
      return true;
    }
    return change.bytes[0] == kInt3 ||
           (is_detour && change.bytes[0] == kJump && leads_to_generated_code(address, code));
  }
  if (change.address != address + 1 || change.size != kJumpSize - 1 || code[0] != kInt3) {
    return false;
  }
  const Code before = code;
  std::copy_n(change.bytes.begin(), change.size, &code[1]);
  code[0] = breakpoint.original[0];
  if (is_detour && code == breakpoint.original) {
    breakpoint.hidden = 1;
    return true;
  }

  const Region* region = map_.region_at(address);
  bool is_clear =
      breakpoints_.upper_bound(address) == breakpoints_.lower_bound(address + kJumpSize);
  for (std::uint64_t i = 1; i < kJumpSize; ++i) {
    is_clear = is_clear && region->site_around(address + i) == nullptr;
  }
  if (!leads_to_generated_code(address, code) || !is_clear) {
    return false;
  }
  if (breakpoint.known == 1) {
    std::copy_n(&before[1], kJumpSize - 1, &breakpoint.original[1]);
  }
  breakpoint.hidden = breakpoint.known = kJumpSize;
  return true;
}

bool CodePatches::leads_to_generated_code(sva::Virtual address, Code code) const {
  code[0] = kJump;
  const Region* target = map_.region_at(as_branch(Bytes(code).first(kJumpSize), address)->target);
  return target != nullptr && target->origin == sva::CodeOrigin::kGenerated;
}

// By what memory holds: a change may be asked for and then not made, or only in part.
bool CodePatches::is_restored(sva::Virtual address, const Breakpoint& breakpoint) const {
  const Code code = code_at(address, kJumpSize);
  for (std::uint32_t i = 1; i < breakpoint.known; ++i) {
    if (const auto later = breakpoints_.find(address + i); later != breakpoints_.end()) {
      return later->second.original[0] == breakpoint.original.at(i);
    }
    if (code.at(i) != breakpoint.original.at(i)) {
      return false;
    }
  }
  return true;
}

// Decodes from the start of the function, as the code was before any breakpoint.
bool CodePatches::starts_instruction(const Region& region, sva::Virtual address) const {
  const auto start = region.function_around(address);
  if (!start || address - *start > kMaxFunctionSize) {
    return false;
  }
  std::vector<std::uint8_t> code(address - *start);
  if (!map_.read(*start, std::as_writable_bytes(std::span(code)))) {
    return false;
  }
  for (auto next = breakpoints_.lower_bound(*start);
       next != breakpoints_.end() && next->first < address; ++next) {
    std::copy_n(next->second.original.begin(),
                std::min<std::uint64_t>(next->second.hidden, address - next->first),
                &code[next->first - *start]);
  }

  const ZydisDecoder decoder = make_decoder();
  std::uint64_t offset = 0;
  while (offset < code.size()) {
    ZydisDecodedInstruction decoded;
    if (const PatchSite* site = region.site_around(*start + offset)) {
      offset = site->address + site->size - *start;
    } else if (ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, nullptr, &code[offset],
                                                          code.size() - offset, &decoded))) {
      offset += decoded.length;
    } else {
      return false;
    }
  }
  return offset == code.size();
}

CodePatches::Code CodePatches::code_at(sva::Virtual address, std::size_t size) const {
  Code code = {};
  map_.read(address, std::as_writable_bytes(std::span(code).first(size)));
  return code;
}

}  // namespace monitors
