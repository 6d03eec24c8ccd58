#include "monitors/freebsd-guest/patching.h"

#include <Zydis/Zydis.h>

#include <algorithm>
#include <array>
#include <cstring>

namespace monitors::freebsd_guest {
namespace {

constexpr std::byte kBreakpoint{0xcc};
constexpr std::byte kNop{0x90};
constexpr std::byte kJump{0xe9};
constexpr std::size_t kJumpSize = 5;
constexpr std::uint64_t kMaxFunctionSize = 1U << 20;
constexpr std::uint64_t kMaxTracepoints = 1U << 16;

}  // namespace

Patching::Patching(Hardware& hardware, const Kernel& kernel)
    : hardware_(hardware),
      kernel_(kernel),
      code_(kernel.frames_of(kernel.section("btext", "etext"))),
      hooks_(hardware) {
  hooks_.watch(code_.frames, sva::Access::kWrite, [this](const sva::MemoryAccess& write) {
    note_breakpoint(write);
    return sva::Verdict::allow();
  });
}

// The set is there from FreeBSD 15.
void Patching::learn_tracepoints() {
  struct Listed {
    sva::Virtual probe, site, target, next;
  };
  const auto first = kernel_.symbols().find("__start_set_sdt_tracepoint_set");
  const auto end = kernel_.symbols().find("__stop_set_sdt_tracepoint_set");
  std::vector<Listed> listed(
      first && end ? std::min((*end - *first) / sizeof(Listed), kMaxTracepoints) : 0);
  tracepoints_.clear();
  if (!listed.empty() &&
      hardware_.read(kernel_.physical(*first), std::as_writable_bytes(std::span(listed)))) {
    for (const Listed& entry : listed) {
      tracepoints_.push_back({.site = entry.site, .target = entry.target});
    }
  }
  std::ranges::sort(tracepoints_, {}, &Tracepoint::site);
}

bool Patching::is_honest(const sva::MemoryAccess& write) const {
  if (write.road != sva::Road::kInstruction) {
    return false;
  }
  const sva::Virtual address = address_of(write);
  const auto hidden = hidden_bytes_.find(address);
  return fits_tracepoint(address, write.data) ||
         (write.data.size() == 1 && hidden != hidden_bytes_.end() &&
          (write.data[0] == kBreakpoint || write.data[0] == hidden->second));
}

void Patching::visit(sva::StateVisitor& visitor) {
  visitor.field("tracepoints", tracepoints_);
  std::vector<sva::Virtual> addresses;
  std::vector<std::byte> bytes;
  for (const auto& [address, byte] : hidden_bytes_) {
    addresses.push_back(address);
    bytes.push_back(byte);
  }
  visitor.field("breakpoints", addresses);
  visitor.field("hidden bytes", bytes);
  hidden_bytes_.clear();
  for (std::size_t i = 0; i < addresses.size(); ++i) {
    hidden_bytes_.emplace(addresses[i], bytes.at(i));
  }
}

sva::Virtual Patching::address_of(const sva::MemoryAccess& write) const {
  return code_.address + (write.bytes.first - code_.frames.first);
}

// This watch is older than any policy's, so it sees each write first.
void Patching::note_breakpoint(const sva::MemoryAccess& write) {
  std::byte old{};
  if (write.data.size() == 1 && write.data[0] == kBreakpoint &&
      hardware_.read(write.bytes.first, {&old, 1}) && starts_instruction(address_of(write))) {
    hidden_bytes_.emplace(address_of(write), old);
  }
}

bool Patching::fits_tracepoint(sva::Virtual address, std::span<const std::byte> data) const {
  const auto above = std::ranges::upper_bound(tracepoints_, address, {}, &Tracepoint::site);
  if (above == tracepoints_.begin()) {
    return false;
  }
  const Tracepoint& tracepoint = *std::prev(above);
  const std::uint64_t offset = address - tracepoint.site;
  if (offset >= kJumpSize || data.size() > kJumpSize - offset) {
    return false;
  }
  std::array<std::byte, kJumpSize> jump = {kJump};
  const auto distance = static_cast<std::uint32_t>(tracepoint.target - tracepoint.site - kJumpSize);
  std::memcpy(&jump[1], &distance, sizeof distance);
  return std::ranges::equal(data, std::span(jump).subspan(offset, data.size())) ||
         std::ranges::all_of(data, [](std::byte byte) { return byte == kNop; });
}

bool Patching::starts_instruction(sva::Virtual address) const {
  const auto function = kernel_.symbols().around(address);
  if (!function || address - function->address > kMaxFunctionSize) {
    return false;
  }
  const std::uint64_t wanted = address - function->address;
  std::vector<std::byte> code(wanted + ZYDIS_MAX_INSTRUCTION_LENGTH);
  if (!hardware_.read(kernel_.physical(function->address), code)) {
    return false;
  }
  for (auto hidden = hidden_bytes_.lower_bound(function->address);
       hidden != hidden_bytes_.end() && hidden->first < address; ++hidden) {
    code[hidden->first - function->address] = hidden->second;
  }

  ZydisDecoder decoder;
  ZydisDecoderInit(&decoder, ZYDIS_MACHINE_MODE_LONG_64, ZYDIS_STACK_WIDTH_64);
  ZydisDecodedInstruction instruction;
  std::uint64_t offset = 0;
  while (offset < wanted &&
         ZYAN_SUCCESS(ZydisDecoderDecodeInstruction(&decoder, nullptr, &code[offset],
                                                    code.size() - offset, &instruction))) {
    offset += instruction.length;
  }
  return offset == wanted;
}

}  // namespace monitors::freebsd_guest
