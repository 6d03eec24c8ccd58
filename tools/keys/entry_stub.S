// The first code of a signed program, which `sva-emu sign` copies into it. It presents the
// signature, decrypts the program's code if need be, and goes on to the real entry.
#include "guest-images/sva/ghost_abi.h"

#define ALL_RIGHTS 7
#define READ_AND_RUN 5
#define CANNOT_RUN 126

.macro ask operation
  mov $SVA_GHOST_LEAF, %eax
  mov $\operation, %ecx
  cpuid
.endm

// Leaves the zero flag set if all went well.
.macro ask_and_test operation
  ask \operation
  xor $SVA_GHOST_ANSWERED, %eax
  or %ebx, %eax
.endm

.macro protect_code rights
  mov code(%rip), %rdi
  add %r14, %rdi
  mov code_size(%rip), %rsi
  add %rdi, %rsi
  and $-4096, %rdi
  sub %rdi, %rsi
  mov $\rights, %edx
  mov mprotect_number(%rip), %rax
  syscall
  test %rax, %rax
  jnz refuse
.endm

  .section .rodata
  .globl kSvaEntryStub, kSvaEntryStubSize
kSvaEntryStub:
start:
  endbr64
  // Linux and FreeBSD give an entry its arguments in these.
  push %rdi
  push %rsi
  push %rdx
  lea start(%rip), %r14
  sub linked_at(%rip), %r14  // where the program was loaded

  mov signature(%rip), %r12
  add %r14, %r12
  mov signature_size(%rip), %r13
  add %r12, %r13
1:
  mov (%r12), %rdi
  mov 8(%r12), %rsi
  mov 16(%r12), %rdx
  ask_and_test SVA_GHOST_PRESENT
  jnz 2f
  add $24, %r12
  cmp %r13, %r12
  jb 1b
2:
  ask SVA_GHOST_BEGIN
  cmpq $0, code_size(%rip)
  je enter

  // A page turns ghost at its first write, so no plain byte is ever in the kernel's sight.
  protect_code ALL_RIGHTS
  mov code(%rip), %rdi
  mov code_size(%rip), %r13
  add %rdi, %r13
3:
  ask_and_test SVA_GHOST_CODE_STREAM
  jnz refuse
  shl $32, %rdx
  or %rcx, %rdx
  xor %rdx, (%r14, %rdi)
  add $8, %rdi
  cmp %r13, %rdi
  jb 3b
  protect_code READ_AND_RUN

enter:
  pop %rdx
  pop %rsi
  pop %rdi
  add entry(%rip), %r14
  jmp *%r14

refuse:
  mov $2, %edi
  lea message(%rip), %rsi
  mov $linked_at - message, %edx
  mov write_number(%rip), %rax
  syscall
  mov $CANNOT_RUN, %edi
  mov exit_number(%rip), %rax
  syscall
  ud2

message:
  .ascii "This program is encrypted. It runs only under the ghost policy of the sva-emu that signed it.\n"

// StubParameters, in signing.cc.
linked_at: .quad 0
entry: .quad 0
signature: .quad 0
signature_size: .quad 0
code: .quad 0
code_size: .quad 0
mprotect_number: .quad 0
write_number: .quad 0
exit_number: .quad 0
end:

  .balign 8
kSvaEntryStubSize:
  .quad end - start

  .section .note.GNU-stack, "", @progbits
