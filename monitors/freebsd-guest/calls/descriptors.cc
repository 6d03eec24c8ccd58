// The calls on files, devices and sockets.
#include <cstddef>

#include "monitors/freebsd-guest/calls/decoders.h"

namespace monitors::freebsd_guest::calls {
namespace {

constexpr std::uint32_t kTruncated = 0x10;  // MSG_TRUNC: the result is the datagram's own length

struct Message {
  sva::Virtual name;
  std::uint32_t name_size, unused;
  sva::Virtual pieces;
  std::uint32_t piece_count, unused_too;
  sva::Virtual control;
  std::uint32_t control_size, flags;
};

// Gives how much data it has room for.
std::uint64_t open_parts(Call& call, const Message& message, Direction direction) {
  call.bytes(message.name, message.name_size, direction);
  call.bytes(message.control, message.control_size, direction);
  return call.vector(message.pieces, message.piece_count, direction);
}

}  // namespace

void open_shared_memory(Call& call) {
  constexpr std::uint64_t kAnonymous = 1;  // in place of a path
  if (call[0] != kAnonymous) call.text(call.address(0));
}

void file_control(Call& call) {
  // clang-format off
  enum : std::uint8_t {
    kDuplicate = 0, kDuplicateTo = 10, kGetLock, kSetLock, kAwaitLock, kDuplicateUntilExec = 17,
    kDuplicateToUntilExec, kDescribe = 22, kDuplicateUntilFork, kDuplicateWithFlags
  };
  // clang-format on
  constexpr std::uint64_t kLockSize = 32;
  constexpr std::uint64_t kDescriptionSize = 1392;
  switch (static_cast<std::uint16_t>(call.word(1))) {
    case kDuplicate:
    case kDuplicateTo:
    case kDuplicateUntilExec:
    case kDuplicateToUntilExec:
    case kDuplicateUntilFork:
    case kDuplicateWithFlags:
      return duplicate(call);
    case kGetLock:
      return call.bytes(call.address(2), kLockSize, kBoth);
    case kSetLock:
    case kAwaitLock:
      return call.bytes(call.address(2), kLockSize, kIn);
    case kDescribe:
      call.bytes(call.address(2), kInt, kIn);
      return call.bytes(call.address(2), kDescriptionSize, kOut);
    default:
      return;
  }
}

// A request says its size and its direction.
void device_control(Call& call) {
  constexpr std::uint32_t kListInterfaces = 0xc010'6924;
  constexpr std::uint32_t kDeviceName = 0x8010'6678;
  constexpr std::uint32_t kReturns = 1U << 30;
  constexpr std::uint32_t kTakes = 1U << 31;
  const std::uint32_t request = call.word(1);
  if (request == kListInterfaces) return list_of_interfaces(call);
  if (request == kDeviceName) {
    struct Room {
      std::uint32_t size;
      sva::Virtual first;
    };
    if (const auto room = call.structure<Room>(call.address(2))) {
      call.bytes(room->first, room->size, kOut);
    }
    return;
  }
  const std::uint64_t size = (request >> 16) & 0x1fff;
  if ((request & kTakes) != 0) call.bytes(call.address(2), size, kIn);
  if ((request & kReturns) != 0) call.bytes(call.address(2), size, kOut);
}

void receive_from(Call& call) {
  if ((call.word(3) & kTruncated) != 0) call.result.largest_result = sva::kUnbounded;
}

void send_message(Call& call) {
  if (const auto message = call.structure<Message>(call.address(1))) {
    call.result.largest_result = open_parts(call, *message, kIn);
  }
}

// The kernel writes the whole header back, but may change only two sizes and the flags.
void receive_message(Call& call) {
  const sva::Virtual first = call.address(1);
  const auto message = call.structure<Message>(first);
  if (!message) return;
  const std::uint64_t room = open_parts(call, *message, kOut);
  if ((call.word(2) & kTruncated) == 0) call.result.largest_result = room;
  const auto keep = [&](std::uint64_t offset, std::uint64_t size, std::uint64_t value) {
    call.bounded_word(first + offset, size, value, value);
  };
  keep(offsetof(Message, name), kLong, message->name.value());
  keep(offsetof(Message, pieces), kLong, message->pieces.value());
  keep(offsetof(Message, piece_count), kInt, message->piece_count);
  keep(offsetof(Message, control), kLong, message->control.value());
  call.bounded_word(first + offsetof(Message, name_size), kInt, message->name_size);
  call.bounded_word(first + offsetof(Message, control_size), kInt, message->control_size);
  for (const std::uint64_t offset :
       {offsetof(Message, unused), offsetof(Message, unused_too), offsetof(Message, flags)}) {
    call.bytes(first + offset, kInt, kOut);
  }
}

void send_file(Call& call) {
  struct Pieces {
    sva::Virtual first;
    std::uint32_t count;
  };
  if (const auto around = call.structure<std::array<Pieces, 2>>(call.address(4))) {
    for (const Pieces& each : *around) call.vector(each.first, each.count, kIn);
  }
}

}  // namespace monitors::freebsd_guest::calls
