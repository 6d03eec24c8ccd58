// Embeds the policies' bitcode, which build.am makes in the build folder.
	.section .rodata
	.balign 16
	.globl kSvaProbeBitcode, kSvaProbeBitcodeSize
kSvaProbeBitcode:
	.incbin "policies/probes.bc"
1:	.balign 8
kSvaProbeBitcodeSize:
	.quad 1b - kSvaProbeBitcode

	.section .note.GNU-stack, "", @progbits
