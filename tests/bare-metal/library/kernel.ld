ENTRY(start)
SECTIONS {
  . = 0x100000;
  .text : { KEEP(*(.multiboot)) *(.text*) }
  .rodata : { *(.rodata*) }
  .data : ALIGN(4096) { *(.data*) *(.got*) }
  .bss : ALIGN(4096) { *(.bss*) }
  /* The harness takes code from here up for the code under test. */
  . = 0x200000;
  .snippets : { *(.snippets) }
  /DISCARD/ : { *(.comment) *(.eh_frame*) *(.note*) }
}
