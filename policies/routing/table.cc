#include <sys/syscall.h>

#include <array>
#include <cerrno>

#include "policies/routing/handlers.h"

namespace policies::routing {
namespace {

using enum Row::Only;

Step unsupported(Call& /*call*/) {
  return failure(ENOSYS);
}

constexpr auto kRows = std::to_array<Row>({
    {SYS_read, transfer, kOnPrivate},
    {SYS_write, transfer, kOnPrivate},
    {SYS_pread64, transfer, kOnPrivate},
    {SYS_pwrite64, transfer, kOnPrivate},
    {SYS_readv, transfer, kOnPrivate},
    {SYS_writev, transfer, kOnPrivate},
    {SYS_preadv, transfer, kOnPrivate},
    {SYS_pwritev, transfer, kOnPrivate},
    {SYS_preadv2, transfer, kOnPrivate},
    {SYS_pwritev2, transfer, kOnPrivate},
    {SYS_recvfrom, transfer, kOnPrivate},
    {SYS_sendto, send_to},
    {SYS_sendmsg, send_message},
    {SYS_recvmsg, receive_message},
    {SYS_sendmmsg, unsupported, kOnPrivate},
    {SYS_recvmmsg, unsupported, kOnPrivate},
    {SYS_sendfile, copy_in_kernel},
    {SYS_splice, copy_in_kernel},
    {SYS_tee, copy_in_kernel},
    {SYS_copy_file_range, copy_in_kernel},

    {SYS_open, open_path},
    {SYS_openat, open_path},
    {SYS_openat2, open_path},
    {SYS_creat, open_path},
    {SYS_truncate, open_path},
    {SYS_lseek, seek, kOnPrivate},
    {SYS_ftruncate, resize, kOnPrivate},
    {SYS_fallocate, allocate, kOnPrivate},
    {SYS_fsync, synchronise, kOnPrivate},
    {SYS_fdatasync, synchronise, kOnPrivate},
    {SYS_syncfs, synchronise},
    {SYS_sync, synchronise},
    {SYS_mmap, map_file},
    {SYS_fstat, examine, kOnPrivate},
    {SYS_stat, examine},
    {SYS_lstat, examine},
    {SYS_newfstatat, examine},
    {SYS_statx, examine},
    {SYS_access, check_access},
    {SYS_faccessat, check_access},
    {SYS_faccessat2, check_access},
    {SYS_readlink, read_link, kWithStreams},
    {SYS_readlinkat, read_link, kWithStreams},
    {SYS_rename, rename_file},
    {SYS_renameat, rename_file},
    {SYS_renameat2, rename_file},
    {SYS_unlink, remove_file},
    {SYS_unlinkat, remove_file},
    {SYS_link, link_file},
    {SYS_linkat, link_file},
    {SYS_chdir, change_folder},
    {SYS_fchdir, change_folder},
    {SYS_chroot, change_folder},

    {SYS_socket, make_descriptor},
    {SYS_epoll_create, make_descriptor},
    {SYS_epoll_create1, make_descriptor},
    {SYS_eventfd, make_descriptor},
    {SYS_eventfd2, make_descriptor},
    {SYS_signalfd, make_descriptor},
    {SYS_signalfd4, make_descriptor},
    {SYS_timerfd_create, make_descriptor},
    {SYS_inotify_init, make_descriptor},
    {SYS_inotify_init1, make_descriptor},
    {SYS_memfd_create, make_descriptor},
    {SYS_mq_open, make_descriptor},
    {SYS_pidfd_open, make_descriptor},
    {SYS_pidfd_getfd, make_descriptor},
    {SYS_pipe, make_pair},
    {SYS_pipe2, make_pair},
    {SYS_socketpair, make_pair},
    {SYS_dup, duplicate},
    {SYS_dup2, duplicate},
    {SYS_dup3, duplicate},
    {SYS_close, close_descriptors},
    {SYS_close_range, close_descriptors},
    {SYS_fcntl, control_descriptor},
    {SYS_ioctl, control_device},
    {SYS_clone, spawn},
    {SYS_fork, spawn},
    {SYS_vfork, spawn},
    {SYS_execve, execute},
    {SYS_execveat, execute},
    {SYS_exit, leave},
    {SYS_exit_group, leave},

    {SYS_bind, bind_socket, kWithStreams},
    {SYS_connect, connect_socket, kWithStreams},
    {SYS_listen, listen_on, kOnPrivate},
    {SYS_accept, accept_connection},
    {SYS_accept4, accept_connection},
    {SYS_shutdown, shut_down, kOnPrivate},
    {SYS_getsockname, name_socket, kOnPrivate},
    {SYS_getpeername, name_socket, kOnPrivate},

    {SYS_poll, poll_descriptors, kWithStreams},
    {SYS_ppoll, poll_descriptors, kWithStreams},
    {SYS_select, select_descriptors, kWithStreams},
    {SYS_pselect6, select_descriptors, kWithStreams},
    {SYS_epoll_ctl, control_epoll, kWithStreams},
    {SYS_epoll_wait, wait_on_epoll, kWithStreams},
    {SYS_epoll_pwait, wait_on_epoll, kWithStreams},
    {SYS_epoll_pwait2, wait_on_epoll, kWithStreams},
    {SYS_rt_sigaction, set_signal_action, kWithStreams},

    {SYS_clock_gettime, tell_time},
    {SYS_gettimeofday, tell_time},
    {SYS_time, tell_time},
});

constexpr auto kByNumber = [] {
  std::array<const Row*, 512> rows = {};
  for (const Row& row : kRows) rows.at(row.number) = &row;
  return rows;
}();

}  // namespace

// The kernel looks at the lower half only.
const Row* row_for(std::uint64_t number) {
  const auto index = static_cast<std::uint32_t>(number);
  return index < kByNumber.size() ? kByNumber[index] : nullptr;
}

}  // namespace policies::routing
