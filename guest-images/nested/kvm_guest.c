// Runs a few real-mode instructions under KVM, in the demo guest, moving from CPU to CPU meanwhile.
// The nested guest sends a word of its memory to a port a thousand times. This program adds them
// up.
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

enum { kMemorySize = 0x2000, kWordAddress = 0x1000, kExitsPerCpu = 100 };

static const uint8_t kCode[] = {
    0xb9, 0xe8, 0x03,  // mov cx, 1000
    0xa1, 0x00, 0x10,  // mov ax, [0x1000]
    0xe7, 0x10,        // out 0x10, ax
    0xe2, 0xf9,        // loop
    0xf4,              // hlt
};

static int must(int result, const char* what) {
  if (result < 0) err(1, "%s", what);
  return result;
}

static void move_to(long cpu) {
  cpu_set_t set;
  CPU_ZERO(&set);
  CPU_SET(cpu % sysconf(_SC_NPROCESSORS_ONLN), &set);
  must(sched_setaffinity(0, sizeof set, &set), "sched_setaffinity");
}

static int make_vcpu(int kvm) {
  static _Alignas(4096) uint8_t memory[kMemorySize];
  memcpy(memory, kCode, sizeof kCode);
  memory[kWordAddress] = 42;
  const struct kvm_userspace_memory_region region = {.memory_size = kMemorySize,
                                                     .userspace_addr = (uintptr_t)memory};
  const int vm = must(ioctl(kvm, KVM_CREATE_VM, 0), "KVM_CREATE_VM");
  must(ioctl(vm, KVM_SET_USER_MEMORY_REGION, &region), "KVM_SET_USER_MEMORY_REGION");
  const int vcpu = must(ioctl(vm, KVM_CREATE_VCPU, 0), "KVM_CREATE_VCPU");
  struct kvm_sregs segments;
  must(ioctl(vcpu, KVM_GET_SREGS, &segments), "KVM_GET_SREGS");
  segments.cs.base = segments.cs.selector = 0;
  must(ioctl(vcpu, KVM_SET_SREGS, &segments), "KVM_SET_SREGS");
  must(ioctl(vcpu, KVM_SET_REGS, &(struct kvm_regs){.rflags = 2}), "KVM_SET_REGS");
  return vcpu;
}

int main(void) {
  const int kvm = must(open("/dev/kvm", O_RDWR), "/dev/kvm");
  const int vcpu = make_vcpu(kvm);
  const int size = must(ioctl(kvm, KVM_GET_VCPU_MMAP_SIZE, 0), "KVM_GET_VCPU_MMAP_SIZE");
  const struct kvm_run* run = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, vcpu, 0);
  if (run == MAP_FAILED) err(1, "mmap");
  long sum = 0;
  for (long exits = 0;; ++exits) {
    if (exits % kExitsPerCpu == 0) move_to(exits / kExitsPerCpu);
    must(ioctl(vcpu, KVM_RUN, 0), "KVM_RUN");
    if (run->exit_reason != KVM_EXIT_IO) break;
    sum += *(const uint16_t*)((const char*)run + run->io.data_offset);
  }
  if (run->exit_reason != KVM_EXIT_HLT) {
    errx(1, "%s", run->exit_reason == KVM_EXIT_FAIL_ENTRY ? "the entry failed" : "the guest died");
  }
  printf("the nested guest sent %ld\n", sum);
}
