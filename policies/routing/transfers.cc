// The many calls that read and write, brought to one form.
#include <fcntl.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/uio.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstddef>
#include <cstring>

#include "policies/routing/handlers.h"

namespace policies::routing {
namespace {

using Kind = Description::Kind;

sva::Virtual address_of(const void* pointer) {
  return sva::Virtual(reinterpret_cast<std::uintptr_t>(pointer));
}

Pieces pieces_at(Call& call, sva::Virtual first, std::uint64_t count) {
  if (count > IOV_MAX) throw failure(EINVAL);
  Pieces pieces(count);
  call.fill(first, std::as_writable_bytes(std::span(pieces)));
  return pieces;
}

Transfer decode(Call& call) {
  const std::int64_t number = call.number();
  const auto is = [&](auto... numbers) { return ((number == numbers) || ...); };
  Transfer transfer = {.is_write = is(SYS_write, SYS_pwrite64, SYS_writev, SYS_pwritev,
                                      SYS_pwritev2, SYS_sendto, SYS_sendmsg)};
  if (is(SYS_sendmsg, SYS_recvmsg)) {
    const auto header = call.read<msghdr>(call.address(1));
    if (transfer.is_write && header.msg_controllen != 0) throw failure(EOPNOTSUPP);
    transfer.pieces = pieces_at(call, address_of(header.msg_iov), header.msg_iovlen);
    transfer.flags = call[2];
  } else if (is(SYS_readv, SYS_writev, SYS_preadv, SYS_pwritev, SYS_preadv2, SYS_pwritev2)) {
    transfer.pieces = pieces_at(call, call.address(1), call[2]);
  } else {
    transfer.pieces = {{.first = call.address(1), .size = call[2]}};
  }
  if (is(SYS_sendto, SYS_recvfrom)) transfer.flags = call[3];
  if (is(SYS_preadv2, SYS_pwritev2) && call.integer(5) != 0) throw failure(EOPNOTSUPP);
  const auto offset = static_cast<std::int64_t>(call[3]);
  if (is(SYS_pread64, SYS_pwrite64, SYS_preadv, SYS_pwritev) ||
      (is(SYS_preadv2, SYS_pwritev2) && offset != -1)) {
    if (offset < 0) throw failure(EINVAL);
    transfer.offset = offset;
  }
  for (const sva::VirtualRange piece : transfer.pieces) {
    if (piece.size > sva::kUserHalf.size) throw failure(EINVAL);
    transfer.size += piece.size;
  }
  return transfer;
}

// A stream names no sender, and carries nothing but its bytes.
void clear_the_rest(Call& call) {
  constexpr std::uint32_t kNone = 0;
  if (call.number() == SYS_recvfrom && call[4] != 0) {
    call.write(call.address(5), Call::bytes_of(kNone));
  } else if (call.number() == SYS_recvmsg) {
    for (const std::size_t field : {offsetof(msghdr, msg_namelen), offsetof(msghdr, msg_controllen),
                                    offsetof(msghdr, msg_flags)}) {
      call.write(call.address(1) + field, Call::bytes_of(kNone));
    }
  }
}

// Those of SCM_RIGHTS.
std::vector<std::int32_t> descriptors_in(Call& call, const msghdr& header) {
  constexpr std::uint64_t kLongestControl = 1 << 17;
  if (header.msg_controllen > kLongestControl) throw failure(ENOBUFS);
  const std::string control = call.read(address_of(header.msg_control), header.msg_controllen);
  std::vector<std::int32_t> all;
  for (std::size_t next = 0; next + sizeof(cmsghdr) <= control.size();) {
    cmsghdr part = {};
    std::memcpy(&part, &control[next], sizeof part);
    if (part.cmsg_len < sizeof part) break;
    const std::size_t end = next + std::min(part.cmsg_len, control.size() - next);
    for (std::size_t place = next + sizeof part;
         part.cmsg_level == SOL_SOCKET && part.cmsg_type == SCM_RIGHTS &&
         place + sizeof(int) <= end;
         place += sizeof(int)) {
      std::memcpy(&all.emplace_back(), &control[place], sizeof(int));
    }
    next = CMSG_ALIGN(end);
  }
  return all;
}

bool is_private(const Description* description) {
  return description != nullptr && description->is_private();
}

}  // namespace

Step wait_for_stream(Call& call, const Description& stream, std::uint32_t flags) {
  const bool never_waits = (stream.flags & O_NONBLOCK) != 0 || (flags & MSG_DONTWAIT) != 0;
  if (call.counts.done != 0 && (never_waits || call.counts.signals != 0)) {
    return answer(static_cast<std::int64_t>(call.counts.done));
  }
  if (never_waits) return failure(EAGAIN);
  return call.is_interrupted() ? failure(EINTR) : call.pause();
}

Step transfer(Call& call) {
  Description* description = call.described(call.integer(0));
  // Another thread may have closed it.
  if (!is_private(description) || description->kind == Kind::kWithheld) return failure(EBADF);
  if (description->kind == Kind::kFolder) return failure(EISDIR);
  const std::uint32_t number = call.number();
  if (!description->is_socket() && (number == SYS_sendto || number == SYS_recvfrom ||
                                    number == SYS_sendmsg || number == SYS_recvmsg)) {
    return failure(ENOTSOCK);
  }
  const Transfer asked = decode(call);
  if (asked.is_write ? !description->is_writable() : (description->flags & O_ACCMODE) == O_WRONLY) {
    return failure(EBADF);
  }
  call.require(description->methods, asked.is_write ? Method::kWrite : Method::kRead,
               description->name);
  if (description->kind == Kind::kFile) return transfer_file(call, *description, asked);
  if (asked.offset) return failure(ESPIPE);
  if (description->kind == Kind::kTerminal) return transfer_on_terminal(call, *description, asked);
  if (description->kind != Kind::kConnected) return failure(ENOTCONN);
  clear_the_rest(call);
  return transfer_on_socket(call, *description, asked);
}

// A datagram for a private name would pass through the kernel.
Step send_to(Call& call) {
  if (call.counts.pauses != 0 || is_private(call.described(call.integer(0)))) return transfer(call);
  return is_private_address(call, call.address(4), call[5]) ? failure(EPROTOTYPE) : call.forward();
}

Step send_message(Call& call) {
  if (call.counts.pauses != 0 || is_private(call.described(call.integer(0)))) return transfer(call);
  const auto header = call.read<msghdr>(call.address(1));
  if (is_private_address(call, address_of(header.msg_name), header.msg_namelen)) {
    return failure(EPROTOTYPE);
  }
  // The receiver would get the real descriptor, and write plaintext to it.
  for (const std::int32_t descriptor : descriptors_in(call, header)) {
    if (is_private(call.described(descriptor))) return failure(EPERM);
  }
  return call.forward();
}

Step receive_message(Call& call) {
  if (!call.has_begun()) {
    const bool is_ours = call.counts.pauses != 0 || is_private(call.described(call.integer(0)));
    return is_ours ? transfer(call) : call.observe();
  }
  if (call.result() < 0) return answer(call.result());
  for (const std::int32_t descriptor : descriptors_in(call, call.read<msghdr>(call.address(1)))) {
    call.vet(descriptor, /*is_private=*/false);
    call.world.install(call.table, descriptor, Description(), /*closes_on_exec=*/false);
  }
  return answer(call.result());
}

}  // namespace policies::routing
