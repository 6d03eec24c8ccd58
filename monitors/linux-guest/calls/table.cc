#include "monitors/linux-guest/calls/table.h"

#include <asm/unistd_64.h>

#include "monitors/linux-guest/calls/decoders.h"

namespace monitors::linux_guest::calls {
namespace {

using enum Pointer::Shape;
using Index = std::uint8_t;
using Size = std::uint16_t;

constexpr Size kInt = 4;
constexpr Size kLong = 8;
constexpr Size kEvent = 12;
constexpr Size kTime = 16;
constexpr Size kLimit = 16;
constexpr Size kTimer = 32;
constexpr Size kQueue = 64;
constexpr Size kFileSystem = 120;
constexpr Size kSignal = 128;
constexpr Size kStat = 144;
constexpr Size kUsage = 144;

constexpr Pointer in(Index index, Size size) {
  return {kFixed, index, 0, size, kIn};
}
constexpr Pointer out(Index index, Size size) {
  return {kFixed, index, 0, size, kOut};
}
constexpr Pointer both(Index index, Size size) {
  return {kFixed, index, 0, size, kBoth};
}
constexpr Pointer text(Index index) {
  return {kText, index};
}
constexpr Pointer array(Index index, Index count, Size size, Direction direction) {
  return {kCounted, index, count, size, direction};
}
constexpr Pointer bounded(Index index, Index count, Size size, Direction direction) {
  return {kBounded, index, count, size, direction};
}
constexpr Pointer sent(Index index, Index count) {
  return bounded(index, count, 1, kIn);
}
constexpr Pointer filled(Index index, Index count) {
  return bounded(index, count, 1, kOut);
}
constexpr Pointer pieces(Index index, Index count, Direction direction) {
  return {kVector, index, count, 0, direction};
}
constexpr Pointer sized(Index index, Index size) {
  return {kSized, index, size, 0, kOut};
}

#define SVA_CALL(name) __NR_##name, #name

// clone3 is refused because its arguments lie in memory. C libraries then use clone.
constexpr auto kRows = std::to_array<Row>({
    {SVA_CALL(read), 3, {filled(1, 2)}, read},
    {SVA_CALL(write), 3, {sent(1, 2)}},
    {SVA_CALL(open), 3, {text(0)}, open},
    {SVA_CALL(close), 1, {}, close},
    {SVA_CALL(stat), 2, {text(0), out(1, kStat)}},
    {SVA_CALL(fstat), 2, {out(1, kStat)}},
    {SVA_CALL(lstat), 2, {text(0), out(1, kStat)}},
    {SVA_CALL(poll), 3, {bounded(0, 1, kLong, kBoth)}},
    {SVA_CALL(lseek), 3},
    {SVA_CALL(mmap), 6, {}, map},
    {SVA_CALL(mprotect), 3},
    {SVA_CALL(munmap), 2, {}, unmap},
    {SVA_CALL(brk), 1, {}, set_break},
    {SVA_CALL(rt_sigaction), 4, {}, signal_action},
    {SVA_CALL(rt_sigprocmask), 4, {in(1, kLong), out(2, kLong)}},
    {SVA_CALL(rt_sigreturn), 0, {}, signal_return},
    {SVA_CALL(ioctl), 3, {}, device_control},
    {SVA_CALL(pread64), 4, {filled(1, 2)}, read_at},
    {SVA_CALL(pwrite64), 4, {sent(1, 2)}},
    {SVA_CALL(readv), 3, {pieces(1, 2, kOut)}, read},
    {SVA_CALL(writev), 3, {pieces(1, 2, kIn)}},
    {SVA_CALL(access), 2, {text(0)}},
    {SVA_CALL(pipe), 1, {out(0, kLong)}},
    {SVA_CALL(select), 5, {both(4, kTime)}, select},
    {SVA_CALL(sched_yield), 0},
    {SVA_CALL(mremap), 4, {}, remap},
    {SVA_CALL(msync), 3},
    {SVA_CALL(mincore), 3, {}, residency},
    {SVA_CALL(madvise), 3, {}, advise},
    {SVA_CALL(shmget), 3},
    {SVA_CALL(shmat), 0, {}, unsupported},
    {SVA_CALL(shmdt), 0, {}, unsupported},
    {SVA_CALL(dup), 1, {}, duplicate},
    {SVA_CALL(dup2), 2, {}, duplicate},
    {SVA_CALL(pause), 0},
    {SVA_CALL(nanosleep), 2, {in(0, kTime), out(1, kTime)}},
    {SVA_CALL(getitimer), 2, {out(1, kTimer)}},
    {SVA_CALL(alarm), 1},
    {SVA_CALL(setitimer), 3, {in(1, kTimer), out(2, kTimer)}},
    {SVA_CALL(getpid), 0},
    {SVA_CALL(sendfile), 4, {both(2, kLong)}},
    {SVA_CALL(socket), 3},
    {SVA_CALL(connect), 3, {array(1, 2, 1, kIn)}},
    {SVA_CALL(accept), 3, {sized(1, 2)}},
    {SVA_CALL(sendto), 6, {sent(1, 2), array(4, 5, 1, kIn)}},
    {SVA_CALL(recvfrom), 6, {filled(1, 2), sized(4, 5)}, receive_from},
    {SVA_CALL(sendmsg), 3, {}, send_message},
    {SVA_CALL(recvmsg), 3, {}, receive_message},
    {SVA_CALL(shutdown), 2},
    {SVA_CALL(bind), 3, {array(1, 2, 1, kIn)}},
    {SVA_CALL(listen), 2},
    {SVA_CALL(getsockname), 3, {sized(1, 2)}},
    {SVA_CALL(getpeername), 3, {sized(1, 2)}},
    {SVA_CALL(socketpair), 4, {out(3, kLong)}},
    {SVA_CALL(setsockopt), 5, {array(3, 4, 1, kIn)}, set_socket_option},
    {SVA_CALL(getsockopt), 5, {sized(3, 4)}},
    {SVA_CALL(clone), 5, {}, clone},
    {SVA_CALL(fork), 0, {}, fork},
    {SVA_CALL(vfork), 0, {}, vfork},
    {SVA_CALL(execve), 3, {text(0)}, execute},
    {SVA_CALL(exit), 1},
    {SVA_CALL(wait4), 4, {out(1, kInt), out(3, kUsage)}},
    {SVA_CALL(kill), 2},
    {SVA_CALL(uname), 1, {out(0, 390)}},
    {SVA_CALL(semget), 3},
    {SVA_CALL(semop), 3, {array(1, 2, 6, kIn)}},
    {SVA_CALL(msgget), 2},
    {SVA_CALL(msgsnd), 4, {}, send_queued},
    {SVA_CALL(msgrcv), 5, {}, receive_queued},
    {SVA_CALL(fcntl), 3, {}, file_control},
    {SVA_CALL(flock), 2},
    {SVA_CALL(fsync), 1},
    {SVA_CALL(fdatasync), 1},
    {SVA_CALL(truncate), 2, {text(0)}},
    {SVA_CALL(ftruncate), 2},
    {SVA_CALL(getdents), 3, {filled(1, 2)}},
    {SVA_CALL(getcwd), 2, {filled(0, 1)}},
    {SVA_CALL(chdir), 1, {text(0)}},
    {SVA_CALL(fchdir), 1},
    {SVA_CALL(rename), 2, {text(0), text(1)}},
    {SVA_CALL(mkdir), 2, {text(0)}},
    {SVA_CALL(rmdir), 1, {text(0)}},
    {SVA_CALL(creat), 2, {text(0)}},
    {SVA_CALL(link), 2, {text(0), text(1)}},
    {SVA_CALL(unlink), 1, {text(0)}},
    {SVA_CALL(symlink), 2, {text(0), text(1)}},
    {SVA_CALL(readlink), 3, {text(0), filled(1, 2)}},
    {SVA_CALL(chmod), 2, {text(0)}},
    {SVA_CALL(fchmod), 2},
    {SVA_CALL(chown), 3, {text(0)}},
    {SVA_CALL(fchown), 3},
    {SVA_CALL(lchown), 3, {text(0)}},
    {SVA_CALL(umask), 1},
    {SVA_CALL(gettimeofday), 2, {out(0, kTime), out(1, kLong)}},
    {SVA_CALL(getrlimit), 2, {out(1, kLimit)}},
    {SVA_CALL(getrusage), 2, {out(1, kUsage)}},
    {SVA_CALL(sysinfo), 1, {out(0, 112)}},
    {SVA_CALL(times), 1, {out(0, 32)}},
    {SVA_CALL(getuid), 0},
    {SVA_CALL(syslog), 3, {array(1, 2, 1, kOut)}},
    {SVA_CALL(getgid), 0},
    {SVA_CALL(setuid), 1},
    {SVA_CALL(setgid), 1},
    {SVA_CALL(geteuid), 0},
    {SVA_CALL(getegid), 0},
    {SVA_CALL(setpgid), 2},
    {SVA_CALL(getppid), 0},
    {SVA_CALL(getpgrp), 0},
    {SVA_CALL(setsid), 0},
    {SVA_CALL(setreuid), 2},
    {SVA_CALL(setregid), 2},
    {SVA_CALL(getgroups), 2, {bounded(1, 0, kInt, kOut)}},
    {SVA_CALL(setgroups), 2, {array(1, 0, kInt, kIn)}},
    {SVA_CALL(setresuid), 3},
    {SVA_CALL(getresuid), 3, {out(0, kInt), out(1, kInt), out(2, kInt)}},
    {SVA_CALL(setresgid), 3},
    {SVA_CALL(getresgid), 3, {out(0, kInt), out(1, kInt), out(2, kInt)}},
    {SVA_CALL(getpgid), 1},
    {SVA_CALL(setfsuid), 1},
    {SVA_CALL(setfsgid), 1},
    {SVA_CALL(getsid), 1},
    {SVA_CALL(capget), 2, {}, set_capabilities},
    {SVA_CALL(capset), 2, {}, set_capabilities},
    {SVA_CALL(rt_sigpending), 2, {out(0, kLong)}},
    {SVA_CALL(rt_sigtimedwait), 4, {in(0, kLong), out(1, kSignal), in(2, kTime)}},
    {SVA_CALL(rt_sigqueueinfo), 3, {in(2, kSignal)}},
    {SVA_CALL(rt_sigsuspend), 2, {in(0, kLong)}},
    {SVA_CALL(sigaltstack), 2, {}, signal_stack},
    {SVA_CALL(utime), 2, {text(0), in(1, kTime)}},
    {SVA_CALL(mknod), 3, {text(0)}},
    {SVA_CALL(personality), 1},
    {SVA_CALL(statfs), 2, {text(0), out(1, kFileSystem)}},
    {SVA_CALL(fstatfs), 2, {out(1, kFileSystem)}},
    {SVA_CALL(getpriority), 2},
    {SVA_CALL(setpriority), 3},
    {SVA_CALL(sched_setparam), 2, {in(1, kInt)}},
    {SVA_CALL(sched_getparam), 2, {out(1, kInt)}},
    {SVA_CALL(sched_setscheduler), 3, {in(2, kInt)}},
    {SVA_CALL(sched_getscheduler), 1},
    {SVA_CALL(sched_get_priority_max), 1},
    {SVA_CALL(sched_get_priority_min), 1},
    {SVA_CALL(sched_rr_get_interval), 2, {out(1, kTime)}},
    {SVA_CALL(mlock), 2},
    {SVA_CALL(munlock), 2},
    {SVA_CALL(mlockall), 1},
    {SVA_CALL(munlockall), 0},
    {SVA_CALL(vhangup), 0},
    {SVA_CALL(prctl), 5, {}, process_control},
    {SVA_CALL(arch_prctl), 2, {}, architecture_control},
    {SVA_CALL(adjtimex), 1, {both(0, 208)}},
    {SVA_CALL(setrlimit), 2, {in(1, kLimit)}},
    {SVA_CALL(chroot), 1, {text(0)}},
    {SVA_CALL(sync), 0},
    {SVA_CALL(settimeofday), 2, {in(0, kTime), in(1, kLong)}},
    {SVA_CALL(umount2), 2, {text(0)}},
    {SVA_CALL(swapon), 2, {text(0)}},
    {SVA_CALL(swapoff), 1, {text(0)}},
    {SVA_CALL(reboot), 4},
    {SVA_CALL(sethostname), 2, {array(0, 1, 1, kIn)}},
    {SVA_CALL(setdomainname), 2, {array(0, 1, 1, kIn)}},
    {SVA_CALL(gettid), 0},
    {SVA_CALL(readahead), 3},
    {SVA_CALL(setxattr), 5, {text(0), text(1), array(2, 3, 1, kIn)}},
    {SVA_CALL(lsetxattr), 5, {text(0), text(1), array(2, 3, 1, kIn)}},
    {SVA_CALL(fsetxattr), 5, {text(1), array(2, 3, 1, kIn)}},
    {SVA_CALL(getxattr), 4, {text(0), text(1), filled(2, 3)}},
    {SVA_CALL(lgetxattr), 4, {text(0), text(1), filled(2, 3)}},
    {SVA_CALL(fgetxattr), 4, {text(1), filled(2, 3)}},
    {SVA_CALL(listxattr), 3, {text(0), filled(1, 2)}},
    {SVA_CALL(llistxattr), 3, {text(0), filled(1, 2)}},
    {SVA_CALL(flistxattr), 3, {filled(1, 2)}},
    {SVA_CALL(removexattr), 2, {text(0), text(1)}},
    {SVA_CALL(lremovexattr), 2, {text(0), text(1)}},
    {SVA_CALL(fremovexattr), 2, {text(1)}},
    {SVA_CALL(tkill), 2},
    {SVA_CALL(time), 1, {out(0, kLong)}},
    {SVA_CALL(futex), 3, {}, futex},
    {SVA_CALL(sched_setaffinity), 3, {array(2, 1, 1, kIn)}},
    {SVA_CALL(sched_getaffinity), 3, {filled(2, 1)}},
    {SVA_CALL(io_setup), 0, {}, unsupported},
    {SVA_CALL(io_submit), 0, {}, unsupported},
    {SVA_CALL(epoll_create), 1},
    {SVA_CALL(getdents64), 3, {filled(1, 2)}},
    {SVA_CALL(set_tid_address), 1, {}, set_exit_word},
    {SVA_CALL(restart_syscall), 0, {}, continue_call},
    {SVA_CALL(semtimedop), 4, {array(1, 2, 6, kIn), in(3, kTime)}},
    {SVA_CALL(fadvise64), 4},
    {SVA_CALL(timer_create), 3, {in(1, 64), out(2, kInt)}},
    {SVA_CALL(timer_settime), 4, {in(2, kTimer), out(3, kTimer)}},
    {SVA_CALL(timer_gettime), 2, {out(1, kTimer)}},
    {SVA_CALL(timer_getoverrun), 1},
    {SVA_CALL(timer_delete), 1},
    {SVA_CALL(clock_settime), 2, {in(1, kTime)}},
    {SVA_CALL(clock_gettime), 2, {out(1, kTime)}},
    {SVA_CALL(clock_getres), 2, {out(1, kTime)}},
    {SVA_CALL(clock_nanosleep), 4, {in(2, kTime), out(3, kTime)}},
    {SVA_CALL(exit_group), 1},
    {SVA_CALL(epoll_wait), 4, {bounded(1, 2, kEvent, kOut)}},
    {SVA_CALL(epoll_ctl), 4, {in(3, kEvent)}},
    {SVA_CALL(tgkill), 3},
    {SVA_CALL(utimes), 2, {text(0), in(1, kTimer)}},
    {SVA_CALL(mq_open), 4, {text(0), in(3, kQueue)}},
    {SVA_CALL(mq_unlink), 1, {text(0)}},
    {SVA_CALL(mq_timedsend), 5, {array(1, 2, 1, kIn), in(4, kTime)}},
    {SVA_CALL(mq_timedreceive), 5, {filled(1, 2), out(3, kInt), in(4, kTime)}},
    {SVA_CALL(mq_getsetattr), 3, {in(1, kQueue), out(2, kQueue)}},
    {SVA_CALL(waitid), 5, {out(2, kSignal), out(4, kUsage)}},
    {SVA_CALL(ioprio_set), 3},
    {SVA_CALL(ioprio_get), 2},
    {SVA_CALL(inotify_init), 0},
    {SVA_CALL(inotify_add_watch), 3, {text(1)}},
    {SVA_CALL(inotify_rm_watch), 2},
    {SVA_CALL(openat), 4, {text(1)}, open_at},
    {SVA_CALL(mkdirat), 3, {text(1)}},
    {SVA_CALL(mknodat), 4, {text(1)}},
    {SVA_CALL(fchownat), 5, {text(1)}},
    {SVA_CALL(futimesat), 3, {text(1), in(2, kTimer)}},
    {SVA_CALL(newfstatat), 4, {text(1), out(2, kStat)}},
    {SVA_CALL(unlinkat), 3, {text(1)}},
    {SVA_CALL(renameat), 4, {text(1), text(3)}},
    {SVA_CALL(linkat), 5, {text(1), text(3)}},
    {SVA_CALL(symlinkat), 3, {text(0), text(2)}},
    {SVA_CALL(readlinkat), 4, {text(1), filled(2, 3)}},
    {SVA_CALL(fchmodat), 3, {text(1)}},
    {SVA_CALL(faccessat), 3, {text(1)}},
    {SVA_CALL(pselect6), 6, {both(4, kTime)}, select_with_mask},
    {SVA_CALL(ppoll), 5, {bounded(0, 1, kLong, kBoth), both(2, kTime), in(3, kLong)}},
    {SVA_CALL(unshare), 1},
    {SVA_CALL(set_robust_list), 2, {}, set_robust_list},
    {SVA_CALL(get_robust_list), 3, {out(1, kLong), out(2, kLong)}},
    {SVA_CALL(splice), 6, {both(1, kLong), both(3, kLong)}},
    {SVA_CALL(tee), 4},
    {SVA_CALL(sync_file_range), 4},
    {SVA_CALL(vmsplice), 0, {}, unsupported},
    {SVA_CALL(utimensat), 4, {text(1), in(2, kTimer)}},
    {SVA_CALL(epoll_pwait), 6, {bounded(1, 2, kEvent, kOut), in(4, kLong)}},
    {SVA_CALL(signalfd), 3, {in(1, kLong)}},
    {SVA_CALL(timerfd_create), 2},
    {SVA_CALL(eventfd), 1},
    {SVA_CALL(fallocate), 4},
    {SVA_CALL(timerfd_settime), 4, {in(2, kTimer), out(3, kTimer)}},
    {SVA_CALL(timerfd_gettime), 2, {out(1, kTimer)}},
    {SVA_CALL(accept4), 4, {sized(1, 2)}},
    {SVA_CALL(signalfd4), 4, {in(1, kLong)}},
    {SVA_CALL(eventfd2), 2},
    {SVA_CALL(epoll_create1), 1},
    {SVA_CALL(dup3), 3, {}, duplicate},
    {SVA_CALL(pipe2), 2, {out(0, kLong)}},
    {SVA_CALL(inotify_init1), 1},
    {SVA_CALL(preadv), 5, {pieces(1, 2, kOut)}, read_at},
    {SVA_CALL(pwritev), 5, {pieces(1, 2, kIn)}},
    {SVA_CALL(rt_tgsigqueueinfo), 4, {in(3, kSignal)}},
    {SVA_CALL(recvmmsg), 5, {both(4, kTime)}, receive_messages},
    {SVA_CALL(prlimit64), 4, {in(2, kLimit), out(3, kLimit)}},
    {SVA_CALL(clock_adjtime), 2, {both(1, 208)}},
    {SVA_CALL(syncfs), 1},
    {SVA_CALL(sendmmsg), 4, {}, send_messages},
    {SVA_CALL(setns), 2},
    {SVA_CALL(getcpu), 2, {out(0, kInt), out(1, kInt)}},
    {SVA_CALL(sched_getattr), 4, {array(1, 2, 1, kOut)}},
    {SVA_CALL(renameat2), 5, {text(1), text(3)}},
    {SVA_CALL(seccomp), 3, {}, secure_computing},
    {SVA_CALL(getrandom), 3, {filled(0, 1)}, random},
    {SVA_CALL(memfd_create), 2, {text(0)}},
    {SVA_CALL(execveat), 5, {text(1)}, execute_at},
    {SVA_CALL(userfaultfd), 0, {}, unsupported},
    {SVA_CALL(membarrier), 3},
    {SVA_CALL(mlock2), 3},
    {SVA_CALL(copy_file_range), 6, {both(1, kLong), both(3, kLong)}},
    {SVA_CALL(preadv2), 6, {pieces(1, 2, kOut)}, read_at},
    {SVA_CALL(pwritev2), 6, {pieces(1, 2, kIn)}},
    {SVA_CALL(pkey_mprotect), 4},
    {SVA_CALL(pkey_alloc), 2},
    {SVA_CALL(pkey_free), 1},
    {SVA_CALL(statx), 5, {text(1), out(4, 256)}},
    {SVA_CALL(rseq), 4, {}, restartable_sequence},
    {SVA_CALL(pidfd_send_signal), 4, {in(2, kSignal)}},
    {SVA_CALL(io_uring_setup), 0, {}, unsupported},
    {SVA_CALL(io_uring_enter), 0, {}, unsupported},
    {SVA_CALL(io_uring_register), 0, {}, unsupported},
    {SVA_CALL(pidfd_open), 2},
    {SVA_CALL(clone3), 0, {}, unsupported},
    {SVA_CALL(close_range), 3, {}, close_range},
    {SVA_CALL(openat2), 4, {text(1), array(2, 3, 1, kIn)}, open_at},
    {SVA_CALL(pidfd_getfd), 3},
    {SVA_CALL(faccessat2), 4, {text(1)}},
    {SVA_CALL(epoll_pwait2), 6, {bounded(1, 2, kEvent, kOut), in(3, kTime), in(4, kLong)}},
    {SVA_CALL(landlock_create_ruleset), 3, {array(0, 1, 1, kIn)}},
    {SVA_CALL(landlock_add_rule), 4, {in(2, 12)}},
    {SVA_CALL(landlock_restrict_self), 2},
    {452, "fchmodat2", 4, {text(1)}},  // newer than the headers
});

#undef SVA_CALL

constexpr auto kRowsByNumber = [] {
  std::array<const Row*, kRows.back().number + 1> rows = {};
  for (const Row& row : kRows) rows.at(row.number) = &row;
  return rows;
}();

}  // namespace

const Row* row_for(std::uint32_t number) {
  return number < kRowsByNumber.size() ? kRowsByNumber.at(number) : nullptr;
}

}  // namespace monitors::linux_guest::calls
