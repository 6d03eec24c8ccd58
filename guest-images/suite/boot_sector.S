// Loads Linux on a machine that has only a BIOS. The rest of the disk is copied, 32 KiB at a time,
// to the places that `extents` names; tools/bench/suite/bochs.cc fills those in.
#define AT(label) (label - start + 0x7c00)
#define BUFFER 0x30000
#define SETUP_SEGMENT 0x1000

  .intel_syntax noprefix
  .code16
start:
  xor ax, ax
  mov ds, ax
  mov es, ax
  mov ss, ax
  mov sp, 0x7c00
  mov bx, AT(extents)

next_chunk:
  pushad
  mov si, AT(request)
  mov ah, 0x42  // read from the disk in DL
  int 0x13
  jc fail
  mov eax, [bx + 4]
  mov [AT(target) + 2], ax
  shr eax, 16
  mov [AT(target) + 4], al
  mov [AT(target) + 7], ah
  mov si, AT(descriptors)
  mov cx, 0x4000
  mov ah, 0x87  // copy CX words
  int 0x15
  jc fail
  popad
  add dword ptr [AT(request) + 8], 64
  add dword ptr [bx + 4], 0x8000
  dec dword ptr [bx]
  jnz next_chunk
  add bx, 8
  cmp dword ptr [bx], 0
  jnz next_chunk

  mov si, AT(loaded)
  cld
next_letter:
  mov dx, 0x3fd
1:
  in al, dx
  test al, 0x40  // all sent
  jz 1b
  mov dx, 0x3fb
  mov al, 3  // eight bits
  out dx, al
  lodsb
  mov dx, 0x3f8
  out dx, al
  cmp al, 10
  jne next_letter

  cli
  mov ax, SETUP_SEGMENT
  mov ds, ax
  mov es, ax
  mov ss, ax
  mov sp, 0xe000
  push SETUP_SEGMENT + 0x20
  push 0
  retf

fail:
  cli
  hlt

loaded:
  .ascii "suite: loaded\n"
request:
  .word 16, 64, 0, BUFFER >> 4
  .quad 1
descriptors:
  .quad 0, 0
  .quad 0x93000000ffff + (BUFFER << 16)
target:
  .quad 0x93000000ffff
  .quad 0, 0

  // A count of chunks and an address, 32 bits each, until a count is 0.
  .org 0x1c0
extents:
  .org 0x1fe
  .word 0xaa55
