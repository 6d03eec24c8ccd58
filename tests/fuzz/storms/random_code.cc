#include "tests/fuzz/storms/random_code.h"

#include "tests/bare-metal/library/cpus.h"
#include "tests/bare-metal/library/paging.h"

extern "C" u64 gdt[];

SNIPPET(begin, "int3");
SNIPPET(finish, "int 0x3f");

namespace {

// They follow the library's segments. The 16-bit ones begin at the arena.
constexpr u16 kFirstAdded = 0x70;
constexpr u16 kUserCode32 = 0x73, kUserCode16 = 0x7b, kKernelCode16 = 0x80, kData16 = 0x8b,
              kKernelCode32 = 0x28;
constexpr u64 kAddedSegments[] = {0x00cffb000000ffff, 0x4000fb000000ffff, 0x40009b000000ffff,
                                  0x4000f3000000ffff};
u64 segments[(kFirstAdded + sizeof kAddedSegments) / 8];

u64 chance;
struct {
  u16 code_segment;
  u64 next_slot;
} pass;

struct Writer {
  void put(u64 byte) { at<u8>(next++) = byte; }
  u64 next;
};

void put_system_instruction(Writer& code) {
  // After 0x0f: the groups, moves of control and debug registers, MSRs, and the fast calls.
  constexpr u8 kEscaped[] = {0x00, 0x01, 0x01, 0x06, 0x07, 0x20, 0x21, 0x22, 0x23,
                             0x30, 0x30, 0x30, 0x32, 0x35, 0xa2, 0xae, 0xc7};
  constexpr u8 kPlain[] = {0x6c, 0x6d, 0x6e, 0x6f, 0x8e, 0x9d, 0xcf, 0xed, 0xee, 0xef};
  if (any() % 3 == 0) return code.put(any_of(kPlain));
  code.put(0x0f);
  code.put(any_of(kEscaped));
}

void put_opcode(Writer& code, bool privileged) {
  constexpr u8 kPrefixes[] = {0x66, 0x66, 0x66, 0xf2, 0xf3, 0xf3, 0x67, 0xf0, 0x2e, 0x64};
  constexpr u64 kNoSecondSource = 0x78;
  const u64 kind = any() % (privileged ? 10 : 8);
  if (kind >= 2 && any() % 3 == 0) code.put(any_of(kPrefixes));
  if (kind >= 2 && any() % 4 == 0) code.put(0x40 + any() % 16);
  if (kind >= 8) return put_system_instruction(code);
  if (kind == 0) {
    code.put(0xc5);
    code.put(any() | 0xc0 | any() % 2 * kNoSecondSource);
  } else if (kind == 1) {
    code.put(0xc4);
    code.put(0xe1 + any() % 3);
    code.put((any() & ~3) | 1 | any() % 2 * kNoSecondSource);
  } else if (kind < 5) {
    code.put(0x0f);
    if (kind == 2 && any() % 2 == 0) code.put(any() % 2 == 0 ? 0x38 : 0x3a);
  }
  code.put(any());
}

// Handles every exception, and the timer that breaks loops, by going on at the next slot.
void resume(Frame& frame) {
  constexpr u64 kKeptFlags = flag::kArithmetic | flag::kDirection | flag::kAlignmentCheck;
  const bool is_16_bit = pass.code_segment == kUserCode16 || pass.code_segment == kKernelCode16;
  const u64 first = is_16_bit ? 0 : kArena;
  const u64 reached = (frame.rip - first) / kSlotSize;
  if (reached >= pass.next_slot && reached <= kSlots) {
    at(kTally) = at(kTally) + reached + 1 - pass.next_slot;
    pass.next_slot = reached + 1;
  }
  const bool is_over = pass.next_slot >= kSlots;
  frame.rip = is_over ? address_of(finish) : first + pass.next_slot++ * kSlotSize;
  frame.cs = is_over ? kKernelCode : pass.code_segment;
  frame.ss = frame.cs % 4 == 0 ? kKernelData : kUserData;
  frame.rsp = kArena + kArenaSize / 2;
  frame.rflags = (frame.rflags & kKeptFlags) | flag::kAlwaysSet | flag::kInterrupts;
  asm volatile("mov ds, %0; mov es, %0" : : "r"(is_16_bit ? kData16 : kUserData));
  end_of_interrupt();
  start_timer(kTimerVector, is_over ? 0 : 400);
}

}  // namespace

u64 any() {
  while (chance == 0) asm volatile("rdrand %0" : "=r"(chance) : : "cc");
  chance ^= chance << 13;
  chance ^= chance >> 7;
  chance ^= chance << 17;
  return chance * 0x2545f4914f6cdd1d >> 32 | chance << 32;
}

u64 any_value() {
  const u64 bit = u64{1} << any() % 64;
  const u64 values[] = {0, ~u64{0}, bit, bit - 1, any() % 256, any(), any() >> any() % 64};
  return any_of(values);
}

u64 any_device_address() {
  constexpr u64 kDevices[] = {0xb8000, 0xe0000000, 0xfe000000, 0xfec00000, 0xfed90000, 0xfee00000};
  const u64 offsets[] = {any() % 0x28 * 4, any() % 0x40 * 16, any() % 0x1000, 0xff0 + any() % 16};
  return any_of(kDevices) + any_of(offsets);
}

u16 any_port() {
  constexpr u16 kFirst[] = {0x20, 0x40, 0x60, 0x70, 0xa0, 0x3c0, 0x3d4, 0x3f8, 0x4d0, 0x600, 0xcf8};
  const u64 ports[] = {any_of(kFirst) + any() % 8, 0xc000 + any() % 0x300, any()};
  return any_of(ports);
}

void set_up_arena() {
  page_entry(kArena, 4) = page_entry(kArena, 4) | page::kUser;
  page_entry(kArena, 3) = 0;
  for (u64 offset = 0; offset < kArenaSize; offset += kPage) {
    map(kArena + offset, new_frame(), page::kOrdinary | page::kUser);
  }
  for (u64 offset = kPage; offset < kArenaSize; offset += 64) at(kArena + offset) = any();

  for (u64 i = 0; i < sizeof segments / 8; ++i) {
    segments[i] = i < kFirstAdded / 8 ? gdt[i] : kAddedSegments[i - kFirstAdded / 8];
  }
  const TablePointer table = {sizeof segments - 1, address_of(segments)};
  asm volatile("lgdt [%0]" : : "r"(&table) : "memory");
  constexpr u64 kPortMapOffset = 102, kCr4SegmentBases = 1 << 16;
  at<u16>(task_state_address(0) + kPortMapOffset) = 0xffff;  // no ports for user mode
  write_cr0(read_cr0() | kCr0AlignmentMask);
  write_cr4(read_cr4() | kCr4Xsave | kCr4SegmentBases);
  asm volatile("xsetbv" : : "a"(7), "c"(0), "d"(0));
}

void write_random_code(bool privileged) {
  constexpr u64 kNop = 0x90, kBreakpoint = 0xcc;
  Writer code = {kArena};
  for (u64 slot = 1; slot <= kSlots; ++slot) {
    put_opcode(code, privileged);
    const u64 operands[] = {any() | 0xc0, any() & 0x3f, any()};
    code.put(any_of(operands));
    if (any() % 4 == 0) code.put(any());
    while (code.next < kArena + slot * kSlotSize) code.put(kNop);
  }
  code.put(kBreakpoint);
}

Frame random_registers(bool privileged) {
  const u64 rare_flags = any() % 8 == 0 ? flag::kDirection | flag::kAlignmentCheck : 0;
  Frame frame = {.rflags = any() & (flag::kArithmetic | rare_flags)};
  u64* const registers[] = {&frame.rax, &frame.rcx, &frame.rdx, &frame.rbx, &frame.rbp, &frame.rsi,
                            &frame.rdi, &frame.r8,  &frame.r9,  &frame.r11, &frame.r14};
  for (u64* value : registers) {
    const u64 kind = any() % 8;
    *value = kind < 3                  ? any_value()
             : kind == 3 && privileged ? any_device_address()
                                       : kArena + (any() % kArenaSize & -(u64{1} << any() % 8));
  }
  if (privileged && any() % 2 == 0) {
    const u64 msrs[] = {0x1b, 0x6e0, any() % 0x500, 0x800 + any() % 0x40, 0xc0000080 + any() % 5};
    frame.rcx = any_of(msrs);
    frame.rdx = any() % 2 * any_port();
  }
  return frame;
}

void run_random_code(bool privileged) {
  constexpr u16 kUserSegments[] = {kUserCode, kUserCode, kUserCode32, kUserCode16};
  constexpr u16 kKernelSegments[] = {kKernelCode, kKernelCode, kKernelCode32, kKernelCode16};
  const u16 segment = privileged ? any_of(kKernelSegments) : any_of(kUserSegments);
  write_random_code(privileged);
  for (u64 vector = 0; vector < kReturned; ++vector) set_handler(vector, resume);
  for (int time = 0; time < 4; ++time) {
    pass = {segment, 0};
    run(begin, random_registers(privileged));
  }
}
