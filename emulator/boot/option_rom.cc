#include "emulator/boot/option_rom.h"

#include <array>
#include <cstddef>

#include "emulator/devices/wiring.h"

// Real-mode code, which is only data to the host.
asm(R"(
  .pushsection .rodata
  .code16
  .globl sva_option_rom
sva_option_rom:
.Lrom:
  .byte 0x55, 0xaa, 1                 # one block of 512 bytes
  jmp .Linstall
  .org .Lrom + 0x1a
  .word .Lpnp_header - .Lrom
  .org .Lrom + 0x20
.Lpnp_header:
  .ascii "$PnP"
  .byte 1, 2                          # revision, and size in paragraphs
  .org .Lpnp_header + 0x10
  .word .Lname - .Lrom
  .org .Lpnp_header + 0x1a
  .word .Lboot - .Lrom
  .org .Lpnp_header + 0x20

.Lname:         .asciz "sva-emu"
.Lwrap_on:      .ascii "\033[?7h"

  # Variables lie past the checksummed bytes, in the 2 KiB of shadow RAM that each ROM is given.
  .set .Lvideo_vector, 512
  .set .Lkeys_vector, 516
  .set .Lcheck_count, 520

.Lboot:
  movw $0x520, %dx
  movw $0xb007, %ax
  outw %ax, %dx
  lretw

.Linstall:
  pushw %ds
  pushw $0
  popw %ds
  pushl 4 * 0x10
  popl %cs:.Lvideo_vector
  movw $.Lvideo - .Lrom, 4 * 0x10
  movw %cs, 4 * 0x10 + 2
  pushl 4 * 0x16
  popl %cs:.Lkeys_vector
  movw $.Lkeys - .Lrom, 4 * 0x16
  movw %cs, 4 * 0x16 + 2
  popw %ds
  callw .Lwrap_lines
  lretw

.Lwrap_lines:
  pushaw
  movw $0x3f8, %dx
  movw $.Lwrap_on - .Lrom, %si
  movw $5, %cx
  cld
  rep outsb %cs:(%si), %dx
  popaw
  retw

.Lcall_bios_video:
  pushfw
  lcallw *%cs:.Lvideo_vector
  retw

.Lvideo:                              # INT 10h
  cmpb $0x0e, %ah
  je .Lprint
  testb %ah, %ah
  jz .Lset_mode
  ljmpw *%cs:.Lvideo_vector
.Lset_mode:
  callw .Lcall_bios_video
  callw .Lwrap_lines
  iretw
.Lprint:
  pushaw
  callw .Lcall_bios_video
  cmpb $10, %al                       # a line feed in mid-line waits for its carriage return
  jne .Lflush
  movb $0x03, %ah
  callw .Lcall_bios_video
  testb %dl, %dl
  jnz .Lprinted
.Lflush:
  movw $0x0600, %ax                   # clearing part of the screen does nothing but flush
  movw $0x0101, %cx
  callw .Lcall_bios_video
.Lprinted:
  popaw
  iretw

.Lkeys:                               # INT 16h
  pushw %ax
  andb $0xef, %ah
  cmpb $0x01, %ah                     # functions 01h and 11h check for a key
  jne .Lpass_on
  addb $8, %cs:.Lcheck_count          # every 32nd check waits for an interrupt
  jnc .Lpass_on
  movb $0x0b, %al                     # unless the timer's is in service or masked
  outb %al, $0x20
  inb $0x20, %al
  movb %al, %ah
  movb $0x0a, %al
  outb %al, $0x20
  inb $0x21, %al
  orb %ah, %al
  testb $1, %al
  jnz .Lpass_on
  sti
  hlt
  cli
.Lpass_on:
  popw %ax
  ljmpw *%cs:.Lkeys_vector

  .org .Lrom + 512
  .code64
  .popsection
)");

extern "C" const std::array<std::byte, 512> sva_option_rom;

namespace emulator {
namespace {

static_assert(kBootFailurePort == 0x520 && kBootFailureWord == 0xb007 && kSerialPort == 0x3f8,
              "the code above has these numbers");

constexpr std::size_t kPnpHeader = 0x20;
constexpr std::size_t kPnpHeaderSize = 0x20;
constexpr std::size_t kPnpChecksum = kPnpHeader + 9;

std::byte checksum(ByteView bytes) {
  unsigned sum = 0;
  for (const std::byte byte : bytes) {
    sum += static_cast<unsigned>(byte);
  }
  return static_cast<std::byte>(-sum);
}

}  // namespace

Bytes option_rom() {
  Bytes rom(sva_option_rom.begin(), sva_option_rom.end());
  rom[kPnpChecksum] = checksum(ByteView(rom).subspan(kPnpHeader, kPnpHeaderSize));
  rom.back() = checksum(rom);
  return rom;
}

}  // namespace emulator
