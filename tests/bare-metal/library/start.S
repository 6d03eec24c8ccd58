// From the Multiboot entry, or a start-up interrupt, to start_cpu(index) in long mode.
.intel_syntax noprefix
.globl start, trampoline, trampoline_end, gdt, kernel_root

.set STACK_SHIFT, 14
.set MAX_CPUS, 4

.section .multiboot, "ax"
.balign 4
  .long 0x1badb002, 0, -0x1badb002

.text
// Copied to low memory, where the other CPUs start.
.code16
trampoline:
  .set gdt_pointer_offset, gdt_pointer - trampoline
  .att_syntax
  lgdtl %cs:gdt_pointer_offset
  mov $1, %eax
  mov %eax, %cr0
  ljmpl $0x28, $start
  .intel_syntax noprefix
gdt_pointer:
  .word gdt_end - gdt - 1
  .long gdt
trampoline_end:

.code32
start:
  lgdt cs:[gdt_pointer]
  mov eax, 0x10
  mov ds, eax
  mov es, eax
  mov ss, eax
  mov fs, eax
  mov gs, eax
  mov eax, 0x620  // PAE, OSFXSR, OSXMMEXCPT
  mov cr4, eax
  mov eax, offset kernel_root
  mov cr3, eax
  mov ecx, 0xc0000080
  mov eax, 0x900  // EFER: LME, NXE
  xor edx, edx
  wrmsr
  mov eax, 0x80010033  // PG, WP, NE, ET, MP, PE
  mov cr0, eax
  .att_syntax
  ljmp $0x08, $long_mode
  .intel_syntax noprefix

.code64
long_mode:
  mov edi, 1
  lock xadd [rip + cpus_started], edi
  lea esp, [rdi + 1]
  shl esp, STACK_SHIFT
  add esp, offset stacks
  call start_cpu

.data
// The first 4 GiB are mapped one to one for the kernel, and the first GiB again for user mode.
.balign 4096
kernel_root:
  .quad identity_directories + 3, user_directories + 7
.balign 4096
identity_directories:
  .irp i, 0, 1, 2, 3
  .quad large_pages + \i * 4096 + 3
  .endr
.balign 4096
user_directories:
  .quad large_pages + 7
.balign 4096
large_pages:
  .set frame, 0
  .rept 2048
  .quad frame + 0x87
  .set frame, frame + 0x200000
  .endr

gdt:
  .quad 0
  .quad 0x00af9b000000ffff  // 0x08 kernel code
  .quad 0x00cf93000000ffff  // 0x10 kernel data
  .quad 0x00cff3000000ffff  // 0x18 user data
  .quad 0x00affb000000ffff  // 0x20 user code
  .quad 0x00cf9b000000ffff  // 0x28 32-bit code
  .fill MAX_CPUS * 2, 8, 0  // 0x30 task-state segments
gdt_end:
cpus_started:
  .long 0

.bss
.balign 16
stacks:
  .skip MAX_CPUS << STACK_SHIFT
