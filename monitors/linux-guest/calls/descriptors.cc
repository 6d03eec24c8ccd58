// The calls on files, devices and sockets.
#include <asm/ioctls.h>
#include <linux/fcntl.h>
#include <linux/sockios.h>

#include <algorithm>

#include "monitors/linux-guest/calls/decoders.h"

namespace monitors::linux_guest::calls {
namespace {

constexpr std::uint64_t kInt = 4;
constexpr std::uint64_t kLong = 8;
constexpr std::uint32_t kTruncated = 0x20;  // MSG_TRUNC: the result is the datagram's own length

struct Message {
  sva::Virtual name;
  std::uint32_t name_size, unused;
  sva::Virtual pieces;
  std::uint64_t piece_count;
  sva::Virtual control;
  std::uint64_t control_size;
  std::uint64_t flags;
};

// Gives how much data it has room for.
std::uint64_t message(Call& call, sva::Virtual first, Direction direction) {
  const auto header = call.structure<Message>(first);
  if (!header) return 0;
  call.bytes(header->name, header->name_size, direction);
  call.bytes(header->control, header->control_size, direction);
  if (direction == kOut) {
    call.bytes(first + offsetof(Message, name_size), kInt, kOut);
    call.bytes(first + offsetof(Message, flags), kInt, kOut);
    call.bounded_word(first + offsetof(Message, control_size), kLong, header->control_size);
  }
  return call.vector(header->pieces, header->piece_count, direction);
}

void messages(Call& call, Direction direction) {
  constexpr std::uint32_t kMost = 1024;
  constexpr std::size_t kMostBuffers = 1 << 13;
  std::uint32_t index = 0;
  for (; index < std::min(call.word(2), kMost) && call.result.buffers.size() < kMostBuffers;
       ++index) {
    const sva::Virtual first = call.address(1) + (index * (sizeof(Message) + kLong));
    const std::uint64_t room = message(call, first, direction);
    call.bounded_word(first + sizeof(Message), kInt,
                      (call.word(3) & kTruncated) != 0 ? sva::kUnbounded : room);
  }
  call.show(2, index);
  call.result.largest_result = index;
}

}  // namespace

void file_control(Call& call) {
  switch (call.word(1)) {
    case F_DUPFD:
    case F_DUPFD_CLOEXEC:
      return duplicate(call);
    case F_GETLK:
    case F_OFD_GETLK:
      return call.bytes(call.address(2), sizeof(flock), kBoth);
    case F_SETLK:
    case F_SETLKW:
    case F_OFD_SETLK:
    case F_OFD_SETLKW:
      return call.bytes(call.address(2), sizeof(flock), kIn);
    case F_GETOWN_EX:
      return call.bytes(call.address(2), sizeof(f_owner_ex), kOut);
    case F_SETOWN_EX:
      return call.bytes(call.address(2), sizeof(f_owner_ex), kIn);
    default:
      return;
  }
}

void device_control(Call& call) {
  constexpr std::uint64_t kTermios = 36;
  constexpr std::uint64_t kInterfaceRequest = 40;
  constexpr std::uint32_t kBlockCount = 0x1260;
  constexpr std::uint32_t kSectorSize = 0x1268;
  const std::uint32_t request = call.word(1);
  const auto open = [&](std::uint64_t size, Direction direction) {
    call.bytes(call.address(2), size, direction);
  };
  switch (request) {
    case TCGETS:
      return open(kTermios, kOut);
    case TCSETS:
    case TCSETSW:
    case TCSETSF:
      return open(kTermios, kIn);
    case TIOCGWINSZ:
    case kBlockCount:
      return open(kLong, kOut);
    case TIOCSWINSZ:
      return open(kLong, kIn);
    case TIOCGPGRP:
    case TIOCGSID:
    case TIOCOUTQ:
    case TIOCMGET:
    case TIOCGETD:
    case FIONREAD:
    case SIOCATMARK:
    case kSectorSize:
      return open(kInt, kOut);
    case TIOCSPGRP:
    case TIOCPKT:
    case FIONBIO:
    case FIOASYNC:
      return open(kInt, kIn);
    case SIOCGIFCONF:
      return list_of_interfaces(call);
    case SIOCGIFNAME:
    case SIOCGIFFLAGS ... SIOCSIFMTU:
    case SIOCGIFHWADDR:
    case SIOCGIFINDEX:
      return open(kInterfaceRequest, kBoth);
    default:
      // Newer requests say their size, and their direction with the same two bits as ours.
      if (_IOC_DIR(request) != _IOC_NONE) {
        open(_IOC_SIZE(request), static_cast<Direction>(_IOC_DIR(request)));
      }
  }
}

void select_with_mask(Call& call) {
  select(call);
  if (const auto mask = call.structure<sva::VirtualRange>(call.address(5))) {
    call.bytes(mask->first, kLong, kIn);
  }
}

void receive_from(Call& call) {
  if ((call.word(3) & kTruncated) != 0) call.result.largest_result = sva::kUnbounded;
}

void send_message(Call& call) {
  call.result.largest_result = message(call, call.address(1), kIn);
}

void receive_message(Call& call) {
  const std::uint64_t room = message(call, call.address(1), kOut);
  if ((call.word(2) & kTruncated) == 0) call.result.largest_result = room;
}

void send_messages(Call& call) {
  messages(call, kIn);
}

void receive_messages(Call& call) {
  messages(call, kOut);
}

void set_socket_option(Call& call) {
  constexpr std::uint32_t kSocketLevel = 1;
  constexpr std::uint32_t kAttachFilter = 26;
  if (call.word(1) == kSocketLevel && call.word(2) == kAttachFilter) {
    filter_program(call, call.address(3));
  }
}

void filter_program(Call& call, sva::Virtual program) {
  struct Program {
    std::uint16_t count;
    sva::Virtual instructions;
  };
  if (const auto filter = call.structure<Program>(program)) {
    call.bytes(filter->instructions, filter->count * kLong, kIn);
  }
}

}  // namespace monitors::linux_guest::calls
