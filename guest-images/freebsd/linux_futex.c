// A Linux program, for FreeBSD to run. It has the kernel's Linux module update a futex that is not
// mapped, and succeeds if that is refused.
enum { kExit = 60, kFutex = 202, kWakeAndUpdate = 128 | 5, kUnmapped = 0x1000, kFault = 14 };

void _start(void) {
  static int word;
  register long waiters __asm__("r10") = 1;
  register long second __asm__("r8") = kUnmapped;
  register long operation __asm__("r9") = 0;
  long result = kFutex;
  __asm__ volatile("syscall"
                   : "+a"(result)
                   : "D"(&word), "S"(kWakeAndUpdate), "d"(1), "r"(waiters), "r"(second),
                     "r"(operation)
                   : "rcx", "r11", "memory");
  __asm__ volatile("syscall" : : "a"(kExit), "D"(result != -kFault));
}
