// What the test stimuli for an emulated FreeBSD guest share: never load one on a real machine. Each
// is a module of its own, chosen by -DSTIMULUS. They need no FreeBSD headers, because the kernel's
// linker runs a module's constructors, and so one build serves every release.
#ifndef SVA_FREEBSD_STIMULUS_H
#define SVA_FREEBSD_STIMULUS_H

#include <stdbool.h>
#include <stdint.h>

enum { kMarker = 4242, kInt3 = 0xcc, kJump = 0xe9, kInterruptGate = 14 };

extern uint8_t sys_getpid[], sys_getppid[], Xapic_isr5[], Xrsvd[];
int printf(const char* format, ...);
bool disable_wp(void);
void restore_wp(bool was_on);
void setidt(int vector, void* handler, int type, int privilege, int stack);
void spinlock_enter(void);
void spinlock_exit(void);

// In assembly, so that the length of each instruction is known.
#define ASM_FUNCTION(name, body)                                                                \
  __asm__(".pushsection .text\n.globl " #name "\n.type " #name ", @function\n" #name ":\n" body \
          "\nret\n.size " #name ", . - " #name "\n.popsection")

void STIMULUS(void);
__attribute__((used, section(".ctors"))) static void (*constructor)(void) = STIMULUS;

#endif
