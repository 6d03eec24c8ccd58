// The guest of the golden recording: a Multiboot kernel that stores what the machine tells it, and
// echoes a line while the timer interrupts it. It is in assembly, and uses no library, so that its
// bytes do not follow the compiler.

        .code32
        .text
        .set kResults, 0x200000
        .set kIdt, 0x300000
        .set kSerial, 0x3f8

        .long 0x1badb002, 0, -0x1badb002

        .macro put port, value
        movb $\value, %al
        outb %al, $\port
        .endm

        .globl _start
_start: movl $kIdt, %esp
        movl $kResults, %edi

        .irp leaf, 0, 1, 4, 7, 0xd, 0x40000000, 0x80000001, 0x80000008
        movl $\leaf, %eax
        xorl %ecx, %ecx
        cpuid
        .irp result, ebx, ecx, edx
        stosl
        movl %\result, %eax
        .endr
        stosl
        .endr

        movl $0x80000000, %ebx          // all that bus 0 says of itself
1:      movl %ebx, %eax
        movw $0xcf8, %dx
        outl %eax, %dx
        movw $0xcfc, %dx
        insl
        addl $4, %ebx
        testl $0x10000, %ebx
        jz 1b

        lgdt gdt_pointer
        ljmp $8, $1f
1:      movl $tick, %eax
        movw %ax, kIdt + 0x20 * 8
        movw $8, kIdt + 0x20 * 8 + 2
        movw $0x8e00, kIdt + 0x20 * 8 + 4
        shrl $16, %eax
        movw %ax, kIdt + 0x20 * 8 + 6
        lidt idt_pointer
        put 0x20, 0x11                  // the 8259, with only the timer's line open
        put 0x21, 0x20
        put 0x21, 0x04
        put 0x21, 0x01
        put 0x21, 0xfe
        put 0x43, 0x34                  // the timer, at about 1 kHz
        put 0x40, 0xa9
        put 0x40, 0x04
        sti

next:   hlt
        movl $5000, %ecx
1:      loop 1b
        movw $kSerial + 5, %dx
        inb %dx, %al
        testb $1, %al
        jz next
        movw $kSerial, %dx
        inb %dx, %al
        outb %al, %dx
        stosl
        cmpb $'\n', %al
        jne next
        cli
        hlt

tick:   rdtsc
        stosl
        rdrand %eax
        stosl
        put 0x70, 0                     // the real-time clock's seconds
        inb $0x71, %al
        stosl
        put 0x20, 0x20
        iret

gdt:    .quad 0, 0x00cf9b000000ffff
gdt_pointer:
        .word 15
        .long gdt
idt_pointer:
        .word 0x21 * 8 - 1
        .long kIdt
