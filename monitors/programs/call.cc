#include "monitors/programs/call.h"

#include <algorithm>
#include <array>

namespace monitors::calls {
namespace {

// Beyond these the kernel refuses the call.
constexpr std::uint64_t kLongestText = 128 << 10;
constexpr std::uint64_t kMostPieces = 1024;
constexpr std::uint64_t kMostTextBytes = 6 << 20;

}  // namespace

std::optional<sva::VirtualRange> pages_of(sva::Virtual first, std::uint64_t size) {
  if (first.page_offset() != 0 || first.value() >= kUserEnd || size > kUserEnd - first.value()) {
    return std::nullopt;
  }
  return sva::VirtualRange{.first = first, .size = whole_pages(size)};
}

void Call::show_arguments(unsigned count) {
  result.shown[sva::kRax] = registers_[sva::kRax];
#pragma unroll
  for (std::size_t index = 0; index < kArgumentRegisters.size(); ++index) {
    if (index == count + skipped_) return;
    result.shown[kArgumentRegisters[index]] = registers_[kArgumentRegisters[index]];
  }
  show_stack(count + skipped_ - kArgumentRegisters.size());
}

void Call::show_stack(std::size_t count) {
  for (std::size_t slot = 0; slot < count; ++slot) {
    // They follow a return address.
    on_stack_.at(slot) =
        structure<std::uint64_t>(stack() + ((slot + 1) * sizeof(std::uint64_t))).value_or(0);
  }
}

void Call::show(unsigned index, std::uint64_t value) {
  result.shown[kArgumentRegisters.at(index + skipped_)] = value;
}

void Call::show_instead(std::uint64_t number, std::initializer_list<std::uint64_t> arguments) {
  result.shown = {number};
  std::size_t index = 0;
  for (const std::uint64_t argument : arguments) {
    result.shown[kArgumentRegisters.at(index++)] = argument;
  }
}

void Call::bounded_word(sva::Virtual place, std::uint64_t size, std::uint64_t largest,
                        std::uint64_t least) {
  const std::size_t count = result.buffers.size();
  bytes(place, size, kOut);
  if (result.buffers.size() == count) return;
  result.buffers.back().largest_value = largest;
  result.buffers.back().least_value = least;
}

void Call::bytes(sva::Virtual first, std::uint64_t size, Direction direction) {
  if (first != sva::Virtual() && first.value() < kUserEnd && size < kUserEnd) {
    sva::Buffer& buffer = result.buffers.emplace_back();
    buffer.bytes = {.first = first, .size = size};
    buffer.direction = direction;
  }
}

void Call::text(sva::Virtual first) {
  std::uint64_t size = 0;
  std::array<std::byte, 256> piece = {};
  while (first != sva::Virtual() && size < kLongestText) {
    // The page after the end need not be mapped.
    const sva::Virtual next = first + size;
    const auto part = std::span(piece).first(
        std::min<std::uint64_t>(piece.size(), sva::kPageSize - next.page_offset()));
    if (!read(next, part)) break;
    const auto end = std::ranges::find(part, std::byte{0});
    size += end - part.begin();
    if (end != part.end()) {
      ++size;
      break;
    }
  }
  text_bytes_ += size;
  bytes(first, size, kIn);
}

void Call::texts(sva::Virtual array) {
  std::uint64_t size = 0;
  while (array != sva::Virtual() && size < kMostTextBytes) {
    sva::Virtual first;
    if (!read(array + size, std::as_writable_bytes(std::span(&first, 1)))) break;
    size += sizeof first;
    if (first == sva::Virtual()) break;
    if (text_bytes_ < kMostTextBytes) text(first);
  }
  bytes(array, size, kIn);
}

std::uint64_t Call::vector(sva::Virtual array, std::uint64_t count, Direction direction) {
  if (count > kMostPieces) return 0;
  bytes(array, count * sizeof(sva::VirtualRange), kIn);
  std::vector<sva::VirtualRange> pieces(count);
  if (!read(array, std::as_writable_bytes(std::span(pieces)))) return 0;
  std::uint64_t total = 0;
  for (const sva::VirtualRange& piece : pieces) {
    bytes(piece.first, piece.size, direction);
    total += std::min(piece.size, kUserEnd);
  }
  return total;
}

void Call::sized_output(sva::Virtual first, sva::Virtual size) {
  if (first == sva::Virtual()) return bytes(size, sizeof(std::uint32_t), kBoth);
  bytes(first, structure<std::uint32_t>(size).value_or(0), kOut);
  bytes(size, sizeof(std::uint32_t), kOut);
}

bool Call::read(sva::Virtual first, std::span<std::byte> data) {
  const bool is_read = reader_(first, data);
  result.is_complete = result.is_complete && is_read;
  return is_read;
}

}  // namespace monitors::calls
