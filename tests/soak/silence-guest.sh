#!/bin/bash
# Runs in the Debian guest, from the share: all that an honest kernel does to its own code and
# control flow. Each part says whether it really happened.
share=$(dirname "$0")
tracing=/sys/kernel/tracing
readonly drivers=(dummy loop veth nf_tables overlay kvm_intel)
readonly stressors=(bad-altstack brk clone dentry dup epoll eventfd exec fault fifo fork futex get
  hrtimers inotify io-uring itimer kill kvm madvise membarrier memfd mincore mmap mprotect
  mremap msg nanosleep open pipe poll prctl procfs pthread ptrace rseq schedpolicy seccomp sem
  sigfpe signal signest sigsegv sigtrap sock splice switch sysbadaddr timerfd udp unshare
  userfaultfd vfork vm-rw vm-segv x86syscall zombie)

# Makes processes, faults, sleeps and touches the disk.
activity() { sleep 0.01 && ls /usr >/tmp/listing && sync; }

# traced TEXT: the trace holds it after some activity.
traced() {
  echo 1 >$tracing/tracing_on && activity && echo 0 >$tracing/tracing_on &&
    head -n 200 $tracing/trace | grep -q -e "$1"
}

with_tracer() {
  echo "$1" >$tracing/current_tracer && traced "$2" && "${@:3}" &&
    echo nop >$tracing/current_tracer
}

systemd() { systemctl --quiet is-system-running --wait; }

modules() { modprobe -a "${drivers[@]}" && modprobe -r -a "${drivers[@]}"; }

stress() {
  # With their usual sizes, these would not get through one round.
  local options=(--{mmap,mremap,vm-rw,memfd}-bytes=2M --clone-max 16 --pthread-max 16) stressor
  for stressor in "${stressors[@]}"; do options+=("--$stressor" 1); done
  # It will not run some of them as root.
  modprobe kvm_intel && chmod a+rw /dev/kvm &&
    setpriv --reuid=nobody --regid=nogroup --clear-groups \
      stress-ng "${options[@]}" --temp-path /tmp --timeout 2 --metrics-brief
}

ftrace() { with_tracer function '<-' true; }

# With every function traced, ftrace hands calls on to the BPF trampolines.
function_graph() { with_tracer function_graph '() {' "$share/bpf-flow"; }

tracepoints() {
  echo 1 >$tracing/events/sched/enable && traced sched_switch &&
    echo 0 >$tracing/events/sched/enable && echo >$tracing/trace
}

kprobes() {
  printf '%s\n' 'p:entered kernel_clone' 'r:left do_nanosleep' >$tracing/kprobe_events &&
    echo 1 >$tracing/events/kprobes/enable && traced entered: && traced left: &&
    echo 0 >$tracing/events/kprobes/enable && echo >$tracing/kprobe_events &&
    insmod "$share/cfi_honest.ko" && rmmod cfi_honest &&
    dmesg | grep 'cfi_honest: .* \(worked\|FAILED\)'
}

bpf() { "$share/bpf-flow"; }

# set_online STATE EXPECTED_CPUS
set_online() {
  local cpu
  for cpu in /sys/devices/system/cpu/cpu[1-9]; do
    [[ ! -e $cpu ]] || echo "$1" >"$cpu/online" || return
  done
  activity && (($(getconf _NPROCESSORS_ONLN) == $2))
}

hot_plug() { set_online 0 1 && set_online 1 "$(nproc --all)"; }

oops() { ! insmod "$share/cfi_honest.ko" oops=1 && dmesg | grep -q 'kernel BUG at'; }

echo "silence: Linux $(uname -r) on $(nproc) CPUs"
dmesg -n 1
for part in systemd modules stress ftrace function_graph tracepoints kprobes bpf hot_plug oops; do
  if "$part"; then result=worked; else result=FAILED; fi
  echo "silence: $part $result, at $(cut -d ' ' -f 1 /proc/uptime) s"
done
