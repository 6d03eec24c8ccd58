// From Xen's PVH entry to main(start_info) in long mode, with the first 4 GiB mapped one to one.
.intel_syntax noprefix
.globl start, second_start, gdt_pointer, root, on_fault, on_interrupt

.section .note.Xen, "a", @note
.balign 4
  .long 4, 4, 18  // XEN_ELFNOTE_PHYS32_ENTRY
  .asciz "Xen"
  .long start

.text
.code32
start:
  lgdt [gdt_pointer]
  mov eax, 0x20  // PAE
  mov cr4, eax
  mov eax, offset root
  mov cr3, eax
  mov ecx, 0xc0000080
  mov eax, 0x100  // EFER.LME
  xor edx, edx
  wrmsr
  mov eax, 0x80000031  // PG, NE, ET, PE
  mov cr0, eax
  .att_syntax
  ljmp $8, $1f
  .intel_syntax noprefix
.code64
1:xor eax, eax
  mov ss, eax
  mov esp, offset first_stack
  mov edi, ebx
  call main

// Xen starts the second vCPU in long mode, but without a GDT.
second_start:
  lgdt [gdt_pointer]
  mov esp, offset second_stack
  xor eax, eax
  mov ss, eax
  push 8
  mov eax, offset second_main
  push rax
  retfq

on_fault:
  call faulted

on_interrupt:
  lock inc qword ptr [interrupts]
  push rax
  mov eax, 0xfee000b0  // end of interrupt
  mov dword ptr [rax], 0
  pop rax
  iretq

.data
.balign 4096
root:
  .quad directories + 3
.balign 4096
directories:
  .irp i, 0, 1, 2, 3
  .quad large_pages + \i * 4096 + 3
  .endr
.balign 4096
large_pages:
  .set frame, 0
  .rept 2048
  .quad frame + 0x83
  .set frame, frame + 0x200000
  .endr
gdt:
  .quad 0, 0x00af9b000000ffff
gdt_pointer:
  .word 15
  .quad gdt

.bss
.balign 16
  .skip 8192
first_stack:
  .skip 8192
second_stack:
