// What the control-flow demos share. Each has a function that answers 0 when it runs as written,
// and 4242 when a part of it is skipped. They are stimuli for the emulated demo guest: never load
// one on a real machine.
#ifndef SVA_DEMO_CFI_STIMULUS_H
#define SVA_DEMO_CFI_STIMULUS_H

#include <asm/ibt.h>
#include <linux/module.h>

// In assembly, so that the length of each instruction is known.
#define ASM_FUNCTION(name, body)                                                 \
  asm(".pushsection .text\n.globl " #name "\n.type " #name ", @function\n" #name \
      ":\n" ASM_ENDBR body "\n" ASM_RET ".size " #name ", . - " #name "\n.popsection")

// Answers 4242 only if its argument is not 0.
#define CHECK_THEN_ANSWER "test %edi, %edi\njz 1f\nmov $4242, %eax\n" ASM_RET "1: xor %eax, %eax"
#define PAST_THE_CHECK (ENDBR_INSN_SIZE + 4)

#define REPORT(answer) pr_info(KBUILD_MODNAME ": the answer is %d\n", answer)

#endif
