// The calls that ask about the system, and answer with as much as there is room for.
#include <algorithm>
#include <array>
#include <string_view>

#include "monitors/freebsd-guest/calls/decoders.h"

namespace monitors::freebsd_guest::calls {
namespace {

void open_values(Call& call, bool asks_for_random) {
  constexpr std::uint64_t kMostRandom = 256;
  call.bytes(call.address(4), call[5], kIn);
  const auto room = call.structure<std::uint64_t>(call.address(3));
  if (!room) return;
  if (call[2] == 0) return call.bytes(call.address(3), kLong, kOut);
  const std::uint64_t size = asks_for_random ? std::min(*room, kMostRandom) : *room;
  call.bytes(call.address(2), size, kOut);
  call.bounded_word(call.address(3), kLong, size, asks_for_random ? size : 0);
  if (asks_for_random) {
    call.result.effect = {.kind = sva::CallEffect::Kind::kRandomValue,
                          .range = {.first = call.address(2), .size = size}};
  }
}

}  // namespace

void system_control(Call& call) {
  using Name = std::array<std::uint32_t, 2>;
  constexpr Name kRandom = {1, 37};
  open_values(call,
              call.word(1) == kRandom.size() && call.structure<Name>(call.address(0)) == kRandom);
}

void system_control_by_name(Call& call) {
  constexpr std::string_view kRandom = "kern.arandom";
  const auto name = call[1] == kRandom.size()
                        ? call.structure<std::array<char, kRandom.size()>>(call.address(0))
                        : std::nullopt;
  open_values(call, name && std::ranges::equal(*name, kRandom));
}

void list_file_systems(Call& call) {
  constexpr std::uint64_t kEach = 2344;
  call.bytes(call.address(0), call[1], kOut);
  if (call[0] != 0 && call[1] != 0) call.result.largest_result = call[1] / kEach;
}

void may_tell_size(Call& call) {
  if (call.result.largest_result == 0) call.result.largest_result = sva::kUnbounded;
}

}  // namespace monitors::freebsd_guest::calls
