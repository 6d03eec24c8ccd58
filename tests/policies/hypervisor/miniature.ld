/* As the bare-metal kernels are laid out, with the names and the build ID that a Xen has. */
ENTRY(start)
SECTIONS {
  . = 0x100000;
  .text : { _stext = .; KEEP(*(.multiboot)) *(.text*) _etext = .; }
  .rodata : ALIGN(4096) { _srodata = .; *(.rodata*) }
  .note.gnu.build-id : { *(.note.gnu.build-id) _erodata = .; }
  .data : ALIGN(4096) { *(.data*) *(.got*) }
  .bss : ALIGN(4096) { *(.bss*) _end = .; }
  idle_pg_table = kernel_root;
  /* The nested guest's code. */
  . = 0x200000;
  .snippets : { *(.snippets) }
  /DISCARD/ : { *(.comment) *(.eh_frame*) *(.note*) }
}
