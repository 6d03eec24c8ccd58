// Saves and loads struct Frame: the interrupt entries, and the way into and out of a snippet.
.intel_syntax noprefix
.globl interrupt_entries, enter_frame, leave_frame, snippet_return

.text
.balign 16
interrupt_entries:
  .set vector, 0
  .rept 64
  .balign 16
  .if ((0x227d00 >> vector) & 1) == 0  // the CPU pushes an error code for the others
  push 0
  .endif
  push offset vector
  jmp save_frame
  .set vector, vector + 1
  .endr

save_frame:
  .irp register, r15, r14, r13, r12, r11, r10, r9, r8, rdi, rsi, rbp, rbx, rdx, rcx, rax
  push \register
  .endr
  cld
  mov rdi, rsp
  call handle_interrupt
load_frame:
  .irp register, rax, rcx, rdx, rbx, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
  pop \register
  .endr
  add rsp, 16
  iretq

enter_frame:
  .irp register, rbx, rbp, r12, r13, r14, r15
  push \register
  .endr
  pushfq
  mov [rip + caller_stack], rsp
  mov rsp, rdi
  jmp load_frame

leave_frame:
  mov rsp, [rip + caller_stack]
  popfq
  .irp register, r15, r14, r13, r12, rbp, rbx
  pop \register
  .endr
  ret

snippet_return:
  int 0x3f

.bss
.balign 8
caller_stack:
  .skip 8
