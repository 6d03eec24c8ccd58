// Keeps a program's table of descriptors as its own calls make it.
#include <fcntl.h>
#include <linux/close_range.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <sys/syscall.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <climits>

#include "policies/routing/handlers.h"
#include "policies/routing/storing.h"

namespace policies::routing {
namespace {

using Kind = Description::Kind;

bool is_private(Call& call, std::int32_t descriptor) {
  const Description* description = call.described(descriptor);
  return description != nullptr && description->is_private();
}

void set_closes_on_exec(Call& call, bool closes) {
  const auto entry = call.table.descriptors.find(call.integer(0));
  if (entry != call.table.descriptors.end()) entry->second.closes_on_exec = closes ? 1 : 0;
}

// The real descriptor of a private one stays as it was opened.
Step set_flags(Call& call, std::uint32_t which, std::uint32_t flags) {
  Description* description = call.described(call.integer(0));
  if (description == nullptr) return call.forward();
  description->flags = (description->flags & ~which) | (flags & which);
  return description->is_private() ? answer(0) : call.forward();
}

// To store a file that is still being made would leave neither the old contents nor the new after a
// crash. So it is left to the fork that writes it, and a redirection, which closes before anything
// is written, stores nothing.
template <typename Test>
void store_before_closing(Call& call, Test is_closed, bool is_exec = false) {
  const auto& descriptors = call.table.descriptors;
  store(call, [&](std::int32_t number, const Description& description) {
    std::uint64_t closed = 0;
    for (const auto& [other, entry] : descriptors) {
      if (entry.description != descriptors.at(number).description) continue;
      if (!is_closed(other)) return false;
      if (!is_exec || entry.closes_on_exec != 0) ++closed;
    }
    const File& file = call.world.files.at(description.file);
    const bool is_last = closed == description.holders;
    return std::ranges::count(file.changers, call.table.number) != 0
               ? is_last || !file.contents.empty()
               : is_last && file.holders == 1;
  });
}

bool is_any(std::int32_t /*descriptor*/) {
  return true;
}

}  // namespace

Step make_descriptor(Call& call) {
  const std::uint32_t number = call.number();
  if ((number == SYS_signalfd || number == SYS_signalfd4) && call.integer(0) != -1) {
    return call.forward();
  }
  if (!call.has_begun()) return call.observe();
  if (call.result() < 0) return answer(call.result());
  call.vet(call.result(), /*is_private=*/false);
  const std::uint32_t type = number == SYS_socket ? call[1] : 0;
  call.world.install(call.table, static_cast<std::int32_t>(call.result()),
                     Description{.flags = O_RDWR | (type & SOCK_NONBLOCK),
                                 .socket_type = type & ~(SOCK_NONBLOCK | SOCK_CLOEXEC)},
                     (type & SOCK_CLOEXEC) != 0);
  return answer(call.result());
}

Step make_pair(Call& call) {
  if (!call.has_begun()) return call.observe();
  if (call.result() < 0) return answer(call.result());
  const auto pair =
      call.read<std::array<std::int32_t, 2>>(call.address(call.number() == SYS_socketpair ? 3 : 0));
  for (const std::int32_t descriptor : pair) {
    call.vet(descriptor, /*is_private=*/false);
    call.world.install(call.table, descriptor, Description(), /*closes_on_exec=*/false);
  }
  return answer(0);
}

Step duplicate(Call& call) {
  const std::uint32_t number = call.number();
  const std::int32_t source = call.integer(0);
  const bool replaces = number == SYS_dup2 || number == SYS_dup3;
  if (replaces && source == call.integer(1)) return call.forward();
  if (!call.has_begun()) {
    store_before_closing(call,
                         [&](std::int32_t each) { return replaces && each == call.integer(1); });
    return call.observe();
  }
  // Programs seldom look whether a redirection has failed, and it has no cause to.
  const bool is_certain =
      replaces && is_private(call, source) && call.described(call.integer(1)) != nullptr;
  if (call.result() < 0 && !is_certain) return answer(call.result());
  if (!replaces) call.vet(call.result(), is_private(call, source));
  const auto copy = replaces ? call.integer(1) : static_cast<std::int32_t>(call.result());
  const bool closes_on_exec = (number == SYS_dup3 && (call[2] & O_CLOEXEC) != 0) ||
                              (number == SYS_fcntl && call.integer(1) == F_DUPFD_CLOEXEC);
  call.describe(source);
  call.world.install(
      call.table, copy,
      Descriptor{call.table.descriptors.at(source).description, closes_on_exec ? 1U : 0U});
  return answer(copy);
}

// They are gone from the start, as another thread may be given their numbers before this is back.
Step close_descriptors(Call& call) {
  if (call.has_begun()) return answer(call.counts.storing_error);
  const bool is_range = call.number() == SYS_close_range;
  // C libraries then close them one by one.
  if (is_range && (call[2] & ~std::uint64_t{CLOSE_RANGE_CLOEXEC}) != 0) return failure(EINVAL);
  const bool only_marks = is_range && call[2] != 0;
  const auto first = static_cast<std::uint32_t>(call[0]);
  const auto last = static_cast<std::uint32_t>(call[is_range ? 1 : 0]);
  if (first > INT_MAX) return call.forward();
  const auto is_named = [&](std::uint32_t number) { return number >= first && number <= last; };
  if (!only_marks) store_before_closing(call, is_named);
  auto& descriptors = call.table.descriptors;
  for (auto next = descriptors.lower_bound(call.integer(0));
       next != descriptors.end() && is_named(next->first);) {
    next->second.closes_on_exec = 1;
    const std::int32_t number = (next++)->first;
    if (!only_marks) call.world.close(call.table, number);
  }
  return call.counts.storing_error != 0 && !is_range ? call.observe() : call.forward();
}

Step control_descriptor(Call& call) {
  switch (call.integer(1)) {
    case F_DUPFD:
    case F_DUPFD_CLOEXEC:
      return duplicate(call);
    case F_SETFD:
      set_closes_on_exec(call, (call[2] & FD_CLOEXEC) != 0);
      return call.forward();
    case F_GETFL:
      return is_private(call, call.integer(0)) ? answer(call.described(call.integer(0))->flags)
                                               : call.forward();
    case F_SETFL:
      return set_flags(call, O_APPEND | O_NONBLOCK, call[2]);
    default:
      return call.forward();
  }
}

Step control_device(Call& call) {
  const auto request = static_cast<std::uint32_t>(call[1]);
  if (request == FIOCLEX || request == FIONCLEX) {
    set_closes_on_exec(call, request == FIOCLEX);
    return call.forward();
  }
  if (request == FIONBIO) {
    return set_flags(call, O_NONBLOCK, call.read<int>(call.address(2)) != 0 ? O_NONBLOCK : 0);
  }
  if (!is_private(call, call.integer(0))) return call.forward();
  const Description& description = call.describe(call.integer(0));
  if (description.kind == Kind::kTerminal) return control_terminal(call);
  if (request != FIONREAD) return failure(ENOTTY);
  std::uint64_t waiting = 0;
  if (description.kind == Kind::kConnected) waiting = bytes_waiting(call.world, description);
  if (description.kind == Kind::kFile) {
    const std::uint64_t size = call.world.files.at(description.file).contents.size();
    waiting = size - std::min(size, description.offset);
  }
  call.write(call.address(2), Call::bytes_of(static_cast<int>(waiting)));
  return answer(0);
}

// Programs then read and write instead.
Step copy_in_kernel(Call& call) {
  const std::size_t other = call.number() == SYS_sendfile || call.number() == SYS_tee ? 1 : 2;
  return is_private(call, call.integer(0)) || is_private(call, call.integer(other))
             ? failure(EINVAL)
             : call.forward();
}

// Where the program has said in full where it goes, the kernel is not asked.
Step change_folder(Call& call) {
  std::string& path = call.progress.paths[0];
  if (call.has_begun()) {
    if (call.result() == 0 && call.number() == SYS_chroot) {
      call.table.root = path == "/" ? "" : path;
    } else if (call.result() == 0) {
      call.table.folder = path;
    }
    return answer(call.result());
  }
  if (call.number() != SYS_fchdir) {
    const std::string name = call.text(call.address(0));
    if (call.number() == SYS_chroot || name.starts_with('/') || !call.table.folder.empty()) {
      path = call.resolve(AT_FDCWD, name);
    }
  } else if (const Description* folder = call.described(call.integer(0));
             folder != nullptr && folder->name.starts_with('/')) {
    path = folder->name;
  }
  return call.observe();
}

Step spawn(Call& call) {
  call.table.last_spawn = call.world.next_number();
  return call.forward();
}

Step execute(Call& call) {
  if (const auto earlier = call.os.bequests.extract(call.counts.thread)) {
    call.world.release(earlier.mapped());
  }
  if (call.has_begun()) return answer(call.result());
  store_before_closing(call, is_any, /*is_exec=*/true);
  call.os.bequests[call.counts.thread] = call.world.copy(call.table);
  return call.observe();
}

Step leave(Call& call) {
  const bool is_alone = call.table.holders == 1;
  if (call.number() == SYS_exit_group || is_alone) store_before_closing(call, is_any);
  // Its parent may start the terminal's next user before the kernel has done with this one.
  for (const auto& [number, entry] : call.table.descriptors) {
    if (!is_alone || call.described(number)->kind != Kind::kTerminal) continue;
    call.world.install(call.table, number, Description{.kind = Kind::kWithheld},
                       /*closes_on_exec=*/false);
  }
  return call.forward();
}

}  // namespace policies::routing
