// A whole disk image, which uses nothing but the BIOS. Its boot sector prints the text in sector 20
// of the boot drive and of the second hard disk, echoes a line, stores that line in the boot
// drive's sector 20, and powers off. It also works as an El Torito image without emulation.

        .code16
        .text
        .set kBuffer, 0x1000
        .set kTextSector, 20

start:  ljmpw $0x7c0, $main - start
main:   pushw %cs
        popw %ds
        sti
        cld
        movb %dl, drive - start
        callw show_text
        movb $0x81, %dl
        callw show_text
        movw $prompt - start, %si
        callw print

        movw $kBuffer, %di
1:      movb $0x01, %ah                 // spin until there is a key, as boot menus do
        int $0x16
        jz 1b
        movb $0x00, %ah
        int $0x16
        cmpb $'\r', %al
        je 2f
        movb %al, (%di)
        incw %di
        jmp 1b
2:      movb $0, (%di)
        movw $0x4300, %ax
        movb drive - start, %dl
        callw transfer
        movw $kBuffer, %si
        callw print

        movw $0x5307, %ax               // APM: all devices off
        movw $1, %bx
        movw $3, %cx
        int $0x15
        cli
        hlt

transfer:
        movw $packet - start, %si
        movw $1, 2(%si)                 // the sector count, which a failure clears
        int $0x13
        retw

show_text:
        movb $0x42, %ah
        callw transfer
        jc 1f
        movw $kBuffer, %si
print:  lodsb
        testb %al, %al
        jz 1f
        movb $0x0e, %ah
        int $0x10
        jmp print
1:      retw

packet: .word 16, 1, kBuffer, 0x7c0
        .quad kTextSector
drive:  .byte 0
prompt: .asciz "type:"

        .org 510
        .word 0xaa55
        .org kTextSector * 512
        .asciz "from the disk\r\n"
        .org 1 << 20
