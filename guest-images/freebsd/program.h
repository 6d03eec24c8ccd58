// Enough to write a test program for FreeBSD without its headers or libraries.
#ifndef SVA_FREEBSD_PROGRAM_H
#define SVA_FREEBSD_PROGRAM_H

#include <stdbool.h>
#include <stdint.h>

enum {
  kExit = 1,
  kFork = 2,
  kRead = 3,
  kWrite = 4,
  kOpen = 5,
  kWait = 7,
  kGetpid = 20,
  kKill = 37,
  kIoctl = 54,
  kExecve = 59,
  kClockGettime = 232,
  kNanosleep = 240,
  kYield = 331,
  kKldsym = 337,
  kSigaction = 416,
  kThreadExit = 431,
  kThreadSelf = 432,
  kUmtx = 454,
  kThreadNew = 455,
  kMmap = 477,
  kLseek = 478,
  kSysctlByName = 570,
};
enum { kPageSize = 4096 };

// An error comes back negated.
static inline long system_call(long number, const long arguments[6]) {
  register long r10 __asm__("r10") = arguments[3];
  register long r8 __asm__("r8") = arguments[4];
  register long r9 __asm__("r9") = arguments[5];
  long third = arguments[2];
  bool failed;
  __asm__ volatile("syscall"
                   : "+a"(number), "+d"(third), "+r"(r10), "+r"(r8), "+r"(r9), "=@ccc"(failed)
                   : "D"(arguments[0]), "S"(arguments[1])
                   : "rcx", "r11", "memory");
  return failed ? -number : number;
}
#define CALL(number, ...) system_call(number, (const long[6]){__VA_ARGS__})

static inline long length_of(const char* text) {
  long length = 0;
  while (text[length] != 0) {
    ++length;
  }
  return length;
}

static inline void say(const char* text) {
  CALL(kWrite, 1, (long)text, length_of(text));
}

int main(int count, char** arguments);

__attribute__((force_align_arg_pointer)) void _start(long* stack) {
  CALL(kExit, main((int)stack[0], (char**)stack + 1));
}

#endif
