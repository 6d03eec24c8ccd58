/* Each kind of section has its own pages, as in FreeBSD's modules, so that each gets its rights. */
SECTIONS {
  .text : ALIGN(4096) { *(.text .text.*) . = ALIGN(4096); }
  .rodata : ALIGN(4096) { *(.rodata .rodata.*) . = ALIGN(4096); }
}
