// A fault in the middle of a hot loop shows exactly the state before the faulting instruction.
#include "tests/bare-metal/library/paging.h"
#include "tests/bare-metal/library/report.h"
#include "tests/bare-metal/library/snippet.h"

// RBX is RDI, a good operand, until five rounds are left; then it is RSI, a bad one. The flags are
// those of 5 - 6, and are overwritten straight afterwards, so a compiler is tempted to drop them.
#define FAULTING_LOOP(name, before, instruction, after)                           \
  LABEL(name##_fault);                                                            \
  SNIPPET(name, "2: mov rbx, rdi; cmp rcx, 5; cmove rbx, rsi; add r8, 3;" before  \
                "; mov r9, rcx; sub r9, 6;" #name "_fault:" instruction ";" after \
                "; add r10, 1; dec rcx; jnz 2b; ret")

FAULTING_LOOP(load, "mov eax, 7", "mov rax, [rbx]", "");
FAULTING_LOOP(store, "mov eax, 7", "mov [rbx], rax", "");
FAULTING_LOOP(add_to_memory, "mov eax, 7", "adc [rbx], rax", "");
FAULTING_LOOP(exchange_add, "mov eax, 7", "lock xadd [rbx], rax", "");
FAULTING_LOOP(divide, "mov eax, 7; xor edx, edx", "div rbx", "");
FAULTING_LOOP(overflow, "mov eax, 7; mov edx, 2", "idiv ebx", "");
FAULTING_LOOP(call_register, "mov eax, 7", "call rbx", "");
FAULTING_LOOP(jump_register, "mov eax, 7", "jmp rbx", "jump_register_next:");
FAULTING_LOOP(return_to, "mov eax, 7; push rbx", "ret", "return_to_next:");
FAULTING_LOOP(pop_to_memory, "mov eax, 7; push rax", "pop qword ptr [rbx]", "");
FAULTING_LOOP(push_from_memory, "mov eax, 7", "push qword ptr [rbx]", "pop rax");
FAULTING_LOOP(call_through_memory, "mov eax, 7", "call qword ptr [rbx]", "");
FAULTING_LOOP(call_on_stack, "mov eax, 7; xchg rsp, rbx", "call just_return", "xchg rsp, rbx");
FAULTING_LOOP(leave_frame_at, "mov eax, 7; mov rbp, rbx; mov r11, rsp", "leave", "mov rsp, r11");
FAULTING_LOOP(aligned_load, "mov eax, 7", "movaps xmm0, [rbx]", "");
FAULTING_LOOP(aligned_add, "mov eax, 7", "paddd xmm0, [rbx]", "");
LABEL(jump_register_next);
LABEL(return_to_next);
SNIPPET(just_return, "ret");

SNIPPET(copy_bytes, "rep movsb; ret");
SNIPPET(touch_pages, R"(
2:add [rdi], rcx
  add rax, [rdi]
  add rdi, 1024
  dec rcx
  jnz 2b
  ret)");

namespace {

constexpr u64 kLeft = 5, kNonCanonical = u64{1} << 47;

struct Expected {
  u64 vector, error = 0;
  u64 rsp = snippet_stack();
};

#define CHECK_FAULT(name, ...) check_fault(name, name##_fault, __VA_ARGS__)

void check_fault(const u8* loop, const u8* instruction, u64 good, u64 bad, const Expected& expected,
                 const char* sentence) {
  constexpr u64 kFlags = flag::kCarry | flag::kParity | flag::kAdjust | flag::kSign;
  const Frame end = run(loop, {.rcx = kHot, .rsi = bad, .rdi = good});
  const struct {
    const char* name;
    u64 actual, wanted;
  } parts[] = {
      {"  vector", end.vector, expected.vector},
      {"  error", end.error, expected.error},
      {"  rip", end.rip, address_of(instruction)},
      {"  rsp", end.rsp, expected.rsp},
      {"  flags", end.rflags & flag::kArithmetic, kFlags},
      {"  rax", end.rax, 7},
      {"  rcx", end.rcx, kLeft},
      {"  r8", end.r8, 3 * (kHot - kLeft + 1)},
      {"  r9", end.r9, kLeft - 6},
      {"  r10", end.r10, kHot - kLeft},
  };
  bool exact = true;
  for (const auto& part : parts) {
    if (part.actual != part.wanted) note(part.name, part.actual);
    exact &= part.actual == part.wanted;
  }
  check(exact, sentence);
}

void check_operands(u64 good, u64 hole) {
  const u64 read_only = map_new_pages(1, page::kPresent);
  CHECK_FAULT(load, good, hole, {kPageFault}, "a load from an unmapped page");
  CHECK_FAULT(load, good, kNonCanonical, {kGeneralProtection}, "a non-canonical load");
  CHECK_FAULT(load, good, hole - 4, {kPageFault}, "a load whose second half is unmapped");
  check_equal(read_cr2(), hole, "CR2 names the second half");
  at<u32>(hole - 4) = 0x1234;
  CHECK_FAULT(store, good, hole - 4, {kPageFault, fault::kWrite}, "the same for a store");
  check_equal(at<u32>(hole - 4), 0x1234, "its first half is not written");
  CHECK_FAULT(add_to_memory, good, read_only, {kPageFault, fault::kWrite | fault::kPresent},
              "ADC to a read-only page");
  CHECK_FAULT(exchange_add, good, hole, {kPageFault, fault::kWrite}, "XADD to an unmapped page");
  CHECK_FAULT(divide, 3, 0, {kDivideError}, "division by zero");
  CHECK_FAULT(overflow, 100, 1, {kDivideError}, "a quotient that does not fit");
  CHECK_FAULT(aligned_load, good, good + 8, {kGeneralProtection}, "a misaligned MOVAPS");
  CHECK_FAULT(aligned_add, good, good + 4, {kGeneralProtection}, "a misaligned PADDD");

  write_cr0(read_cr0() | kCr0TaskSwitched);
  const Frame end = run(aligned_add, {.rcx = kHot, .rsi = good, .rdi = good});
  write_cr0(read_cr0() & ~kCr0TaskSwitched);
  check(end.vector == kNoMathUnit && end.rcx == kHot, "CR0.TS stops SSE code that is already hot");
}

void check_stack_and_branches(u64 good, u64 hole) {
  const u64 pushed = snippet_stack() - 8;
  CHECK_FAULT(call_register, address_of(just_return), kNonCanonical, {kGeneralProtection},
              "a call to a non-canonical address");
  CHECK_FAULT(jump_register, address_of(jump_register_next), kNonCanonical, {kGeneralProtection},
              "a jump to one");
  CHECK_FAULT(return_to, address_of(return_to_next), kNonCanonical, {kGeneralProtection, 0, pushed},
              "a return to one");
  CHECK_FAULT(pop_to_memory, good, hole, {kPageFault, fault::kWrite, pushed},
              "POP to an unmapped page");
  CHECK_FAULT(push_from_memory, good, hole, {kPageFault}, "PUSH from one");
  CHECK_FAULT(call_through_memory, frame_holding(address_of(just_return)), hole, {kPageFault},
              "a call through one");
  CHECK_FAULT(call_on_stack, hole, hole + 8, {kPageFault, fault::kWrite, hole + 8},
              "a call with the stack in one");
  CHECK_FAULT(leave_frame_at, good, hole, {kPageFault}, "LEAVE with the frame in one");
}

void check_string(u64 hole) {
  const u64 source = map_new_pages(2);
  const Frame end = run(copy_bytes, {.rcx = 5000, .rsi = source, .rdi = hole - 3000});
  check(page_faulted(end, fault::kWrite, hole) && end.rip == address_of(copy_bytes) &&
            end.rcx == 2000 && end.rsi == source + 3000 && end.rdi == hole,
        "REP MOVS stops at the first byte that it cannot write");
}

u64 pages_supplied;

void check_resuming() {
  set_handler(kPageFault, [](Frame&) {
    map(read_cr2(), new_frame());
    ++pages_supplied;
  });
  const Frame end = run(touch_pages, {.rcx = kHot, .rdi = new_window()});
  set_handler(kPageFault, nullptr);
  check(end.rax == kHot * (kHot + 1) / 2 && pages_supplied == kHot / 4,
        "with pages supplied on demand, each instruction takes effect once");
}

}  // namespace

void test_main() {
  const u64 good = map_new_pages(1), hole = good + kPage;
  check_operands(good, hole);
  check_stack_and_branches(good, hole);
  check_string(hole);
  check_resuming();
}
