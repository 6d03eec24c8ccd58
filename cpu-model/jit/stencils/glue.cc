#include "cpu-model/jit/stencils/glue.h"

#include <algorithm>
#include <cstring>

#include "cpu-model/check.h"
#include "cpu-model/core/cpu.h"

// Cpu is not a standard-layout class, but without virtual bases its offsets are constants.
#pragma clang diagnostic ignored "-Winvalid-offsetof"

namespace cpu {
namespace {

// In the text below, a hole is four bytes that say what it is, and a piece ends in a mark.
constexpr std::uint32_t kHoleMark = 0x5a7e0000;
constexpr std::uint32_t kEndMark = 0x5a7f5a7f;

constexpr std::uint32_t mark(Hole hole, Patch::Form form = Patch::Form::kSigned32) {
  return kHoleMark | (static_cast<std::uint32_t>(form) << 8) | static_cast<std::uint32_t>(hole);
}

// In the order of Glue's members.
// NOLINTNEXTLINE(readability-function-size): the pieces share macros, so they are one statement
[[gnu::noinline]] const std::byte* text() {
  constexpr std::int64_t kBias = offsetof(Cpu, gen_reg[BX_GENERAL_REGISTERS]);
  constexpr auto kRelative = Patch::Form::kRelative32;
  static_assert(sizeof(TargetTable::Entry) == 8 && TargetTable::kSize == 0x10000);
  static_assert(FastView::kEntriesPerAccess == 0x1000 && FastView::kEntrySize == 16);
  check(kBias == state_bias(), "glue and stencils agree on r15");
  const std::byte* start = nullptr;
  asm(R"(
    lea 0f(%%rip), %[start]
    .pushsection .rodata
    .macro goto opcode, hole
      .byte \opcode
      .long \hole
    .endm
    .macro goto_if condition, hole
      .byte 0x0f, 0x80 + \condition
      .long \hole
    .endm
    .macro write_back
      mov %%rsi, %c[stack](%%r15)
      mov %c[deadline](%%r15), %%rax
      sub %%r12, %%rax
      mov %%rax, %c[count](%%r15)
    .endm
    .macro go_to_program
      lea -%c[bias](%%r15), %%r12
      movabs $%c[wide], %%rax
      jmp *%%rax
    .endm
    .macro find_page_entry page=%%r13, low_half=%%r13d
      mov \low_half, %%ecx
      shr $8, %%ecx
      movzwl %%cx, %%ecx
      mov \page, %%rax
      shr $12, %%rax
      cmp %c[fetch](%%r14,%%rcx), %%rax
    .endm
    .macro compare_frame page=%%r13
      mov %c[fetch]+8(%%r14,%%rcx), %%rax
      add \page, %%rax
      shr $12, %%rax
      cmp $%c[frame], %%eax
    .endm
    .macro load_view_and_stack
      mov %c[view](%%r15), %%r14
      mov %c[stack](%%r15), %%rsi
      mov %%esi, %%ecx
      shr $8, %%ecx
      and $0xfff0, %%ecx
      mov %c[write]+8(%%r14,%%rcx), %%r9
      mov %%rsi, %%r8
      and $-4096, %%r8
      mov %%rsi, %%rdx
      shr $12, %%rdx
      cmp %c[write](%%r14,%%rcx), %%rdx
      mov $%c[no_page], %%edx
      cmovne %%rdx, %%r8
    .endm
    .set .Ljump, 0xe9
    .set .Lcall, 0xe8
    .set .Lequal, 4
    .set .Lunequal, 5
    .set .Lnegative, 8
    .set .Lnot_negative, 9

0:  # begin_block
    sub $0x7f, %%r12
    goto_if .Lnegative, %c[exit]
    .long %c[end]

    # check_next_page
    lea 4096(%%r13), %%rdx
    find_page_entry %%rdx, %%edx
    goto_if .Lunequal, %c[exit]
    compare_frame %%rdx
    goto_if .Lunequal, %c[exit]
    .long %c[end]

    # jump
    goto .Ljump, %c[taken]
    .long %c[end]

    # change_page
    add $%c[immediate], %%r13
    find_page_entry
    goto_if .Lunequal, %c[exit]
    compare_frame
    goto_if .Lunequal, %c[exit]
    goto .Ljump, %c[taken]
    .long %c[end]

    # jump_to_rdi
    goto .Lcall, %c[taken]
    jmp *%%rax
    .long %c[end]

    # leave_at_site
    mov $%c[immediate], %%edx
    goto .Ljump, %c[taken]
    .long %c[end]

    # step_here
    mov $%c[immediate], %%edx
    goto .Lcall, %c[taken]
    goto_if .Lnegative, %c[exit]
    .long %c[end]

    # step_aside
    mov $%c[immediate], %%edx
    goto .Lcall, %c[taken]
    goto_if .Lnot_negative, %c[next]
    goto .Ljump, %c[exit]
    .long %c[end]

    # cue_in_cpu
    mov %c[immediate](%%r15), %%rdx
    .long %c[end]

    # cue_in_host
    movabs $%c[wide], %%rdx
    mov (%%rdx), %%rdx
    .long %c[end]

    # load_for_cue
    add $%c[immediate], %%rdx
    mov %%edx, %%ecx
    shr $8, %%ecx
    and $0xfff0, %%ecx
    lea 7(%%rdx), %%rax
    shr $12, %%rax
    cmp %c[read](%%r14,%%rcx), %%rax
    goto_if .Lunequal, %c[exit]
    add %c[read]+8(%%r14,%%rcx), %%rdx
    mov (%%rdx), %%rdx
    .long %c[end]

    # any_bit
    test $%c[immediate], %%edx
    goto_if .Lunequal, %c[exit]
    .long %c[end]

    # no_bit
    test $%c[immediate], %%edx
    goto_if .Lequal, %c[exit]
    .long %c[end]

    # enter
    lea %c[bias](%%r12), %%r15
    mov %%r13, %%rax
    load_view_and_stack
    mov %c[rip](%%r15), %%r13
    and $-4096, %%r13
    mov %c[deadline](%%r15), %%r12
    sub %c[count](%%r15), %%r12
    jmp *%%rax
    .long %c[end]

    # leave
    write_back
    mov %%r13, %c[rip](%%r15)
    mov %%rdx, %%r13
    go_to_program
    .long %c[end]

    # stopped
    go_to_program
    .long %c[end]

    # step
    write_back
    lea -%c[bias](%%r15), %%rdi
    mov %%rdx, %%rsi
    mov %%r13, %%rdx
    movabs $%c[wide], %%rax
    call *%%rax
    load_view_and_stack
    mov %%rax, %%r12
    test %%rax, %%rax
    ret
    .long %c[end]

    # look_up
    mov %%rdi, %%r13
    and $-4096, %%r13
    find_page_entry
    jne 1f
    mov %c[fetch]+8(%%r14,%%rcx), %%rax
    add %%rdi, %%rax
    mov %%rax, %%rcx
    shr $12, %%rcx
    xor %%ecx, %%eax
    movzwl %%ax, %%eax
    mov %c[immediate](,%%rax,8), %%rax
    cmp %%eax, %%ecx
    jne 1f
    shr $32, %%rax
    ret
1:  mov $%c[exit_address], %%eax
    ret
    .long %c[end]

    # missed
    write_back
    mov %%rdi, %c[rip](%%r15)
    go_to_program
    .long %c[end]

    # far_jump, which keeps every argument
    jmp *0(%%rip)
    .quad %c[wide]
    .long %c[end]

    .purgem goto
    .purgem goto_if
    .purgem write_back
    .purgem go_to_program
    .purgem find_page_entry
    .purgem compare_frame
    .purgem load_view_and_stack
    .popsection)"
      : [start] "=r"(start)
      : [end] "i"(kEndMark), [immediate] "i"(mark(Hole::kImmediate)),
        [frame] "i"(mark(Hole::kFrame, Patch::Form::kLow32)),
        [wide] "i"(mark(Hole::kWide, Patch::Form::kWhole)),
        [next] "i"(mark(Hole::kNext, kRelative)), [taken] "i"(mark(Hole::kTaken, kRelative)),
        [exit] "i"(mark(Hole::kExit, kRelative)), [exit_address] "i"(mark(Hole::kExit)),
        [bias] "i"(kBias), [view] "i"(offsetof(Cpu, fast_view) - kBias),
        [rip] "i"(offsetof(Cpu, gen_reg[BX_64BIT_REG_RIP]) - kBias),
        [count] "i"(offsetof(Cpu, icount) - kBias), [deadline] "i"(offsetof(Cpu, deadline) - kBias),
        [stack] "i"(offsetof(Cpu, gen_reg[BX_64BIT_REG_RSP]) - kBias), [no_page] "i"(kNoStackPage),
        [read] "i"(FastView::offset_of_entries(Access::kRead)),
        [write] "i"(FastView::offset_of_entries(Access::kWrite)),
        [fetch] "i"(FastView::offset_of_entries(Access::kFetch)));
  return start;
}

Stencil take_piece(const std::byte*& rest) {
  Stencil piece;
  for (;; piece.code.push_back(*rest++)) {
    std::uint32_t word = 0;
    std::memcpy(&word, rest, sizeof word);
    if (word == kEndMark) break;
    if ((word & 0xffff0000) != kHoleMark) continue;
    const auto form = static_cast<Patch::Form>(word >> 8);
    piece.patches.push_back({.addend = form == Patch::Form::kRelative32 ? -4 : 0,
                             .at = static_cast<std::uint32_t>(piece.code.size()),
                             .hole = static_cast<Hole>(word),
                             .form = form});
  }
  rest += sizeof kEndMark;
  return piece;
}

Glue read_glue() {
  Glue glue;
  const std::byte* rest = text();
  for (Stencil* piece :
       {&glue.begin_block, &glue.check_next_page, &glue.jump,         &glue.change_page,
        &glue.jump_to_rdi, &glue.leave_at_site,   &glue.step_here,    &glue.step_aside,
        &glue.cue_in_cpu,  &glue.cue_in_host,     &glue.load_for_cue, &glue.any_bit,
        &glue.no_bit,      &glue.enter,           &glue.leave,        &glue.stopped,
        &glue.step,        &glue.look_up,         &glue.missed,       &glue.far_jump}) {
    *piece = take_piece(rest);
  }
  // A single byte has no room for a mark.
  constexpr std::uint32_t kStepCountAt = 3;
  glue.begin_block.patches.push_back(
      {.at = kStepCountAt, .hole = Hole::kImmediate, .form = Patch::Form::kSigned8});
  return glue;
}

}  // namespace

const Glue& Glue::get() {
  static const Glue glue = read_glue();
  return glue;
}

std::byte* place(const Stencil& glue, Arena& arena, Fillings fillings) {
  std::byte* code = arena.take(glue.code.size());
  std::ranges::copy(glue.code, code);
  refill(glue, code, fillings);
  return code;
}

void place_test(const Cue& cue, Arena& arena, std::int64_t exit) {
  const Glue& glue = Glue::get();
  if (const unsigned* number = std::get_if<unsigned>(&cue.start)) {
    const std::size_t offset = *number == Cue::kGsBase
                                   ? offsetof(Cpu, sregs[BX_SEG_REG_GS].cache.u.segment.base)
                                   : offsetof(Cpu, gen_reg) + (*number * sizeof(Cpu::gen_reg[0]));
    place(glue.cue_in_cpu, arena,
          {{Hole::kImmediate, static_cast<std::int64_t>(offset) - state_bias()}});
  } else {
    place(glue.cue_in_host, arena,
          {{Hole::kWide, number_of(std::get<const std::uint64_t*>(cue.start))}});
  }
  for (const std::int32_t offset : cue.loads) {
    place(glue.load_for_cue, arena, {{Hole::kImmediate, offset}, {Hole::kExit, exit}});
  }
  place(cue.wants == Cue::Wants::kAnyBit ? glue.any_bit : glue.no_bit, arena,
        {{Hole::kImmediate, static_cast<std::int32_t>(cue.bits)}, {Hole::kExit, exit}});
}

void refill(const Stencil& glue, std::byte* code, Fillings fillings) {
  for (const Patch& patch : glue.patches) {
    for (const auto& [hole, value] : fillings) {
      if (patch.hole == hole) check(patch.apply(code, value), "a value fits its hole in glue");
    }
  }
}

}  // namespace cpu
