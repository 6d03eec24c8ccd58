	.section .rodata
	.balign 16
	.globl sva_handlers_bitcode, sva_handlers_bitcode_end
sva_handlers_bitcode:
	.incbin "bochs/units/handlers.bc"
sva_handlers_bitcode_end:

	.section .note.GNU-stack, "", @progbits
