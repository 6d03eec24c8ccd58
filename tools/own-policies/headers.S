// Embeds sva/*.h, so that a policy is always compiled against those of the program that loads it.
// Each name and each text ends in a NUL, and an empty name ends the list.
	.section .rodata
	.globl kSvaHeaders
kSvaHeaders:
	.incbin "tools/own-policies/headers.bin"
	.byte 0

	.section .note.GNU-stack, "", @progbits
