#include "monitors/programs/common_calls.h"

#include <array>

namespace monitors::calls {
namespace {

using Effect = sva::CallEffect;
using enum Effect::Kind;

constexpr std::uint64_t kInt = 4;
constexpr std::uint64_t kLong = 8;

void note_random_device(Call& call, sva::Virtual path) {
  const std::size_t opened = call.result.buffers.size();
  const std::uint64_t size = opened > 0 ? call.result.buffers.front().bytes.size : 0;
  const auto is = [&]<std::size_t kSize>(const char(&name)[kSize]) {  // NOLINT(*-c-arrays)
    return size == kSize && call.structure<std::array<char, kSize>>(path) == std::to_array(name);
  };
  // Any other file may get the number of a random device that the kernel closed at a fork.
  constexpr Effect kOpenOther = {.kind = kDuplicate, .value = sva::kUnbounded};
  call.result.effect =
      is("/dev/random") || is("/dev/urandom") ? Effect{.kind = kOpenRandom} : kOpenOther;
}

}  // namespace

void execute(Call& call) {
  call.texts(call.address(1));
  call.texts(call.address(2));
}

void open(Call& call) {
  note_random_device(call, call.address(0));
}

void open_at(Call& call) {
  note_random_device(call, call.address(1));
}

void read(Call& call) {
  call.result.effect = {.kind = kRead, .address = Effect::kNoOffset, .value = call.word(0)};
}

void read_at(Call& call) {
  call.result.effect = {.kind = kRead, .address = call.address(3), .value = call.word(0)};
}

void random(Call& call) {
  call.result.effect = {.kind = kRandom};
}

void duplicate(Call& call) {
  call.result.effect = {.kind = kDuplicate, .value = call.word(0)};
}

void close(Call& call) {
  call.result.effect = {
      .kind = kClose, .address = sva::Virtual(call.word(0)), .value = call.word(0)};
}

void close_range(Call& call) {
  constexpr std::uint32_t kOnlyLater = 4 | 8;  // at an exec, or a fork
  if ((call.word(2) & kOnlyLater) != 0) return;
  call.result.effect = {
      .kind = kClose, .address = sva::Virtual(call.word(1)), .value = call.word(0)};
}

void select(Call& call) {
  constexpr std::uint64_t kBits = 64;
  for (const unsigned set : {1, 2, 3}) {
    call.bytes(call.address(set), (call.word(0) + kBits - 1) / kBits * kLong, kBoth);
  }
}

// A message's text follows its type.
void send_queued(Call& call) {
  call.bytes(call.address(1), kLong + call.word(2), kIn);
}

void receive_queued(Call& call) {
  call.bytes(call.address(1), kLong + call.word(2), kOut);
  call.result.largest_result = call[2];
}

void list_of_interfaces(Call& call) {
  struct List {
    std::uint32_t size, unused;
    sva::Virtual first;
  };
  const auto list = call.structure<List>(call.address(2));
  if (!list) return;
  call.bytes(list->first, list->size, kOut);
  call.bounded_word(call.address(2), kInt,
                    list->first == sva::Virtual() ? sva::kUnbounded : list->size);
  // The rest may be written back as it was.
  call.bounded_word(call.address(2) + kInt, kInt, list->unused, list->unused);
  call.bounded_word(call.address(2) + kLong, kLong, list->first.value(), list->first.value());
}

}  // namespace monitors::calls
