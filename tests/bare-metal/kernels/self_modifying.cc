// Hot code sees each change to its bytes, by whatever road the change comes.
#include "tests/bare-metal/library/paging.h"
#include "tests/bare-metal/library/report.h"
#include "tests/bare-metal/library/snippet.h"

// Adds up an immediate. Ten rounds from the end, the store hits RSI instead of RDI.
SNIPPET(patch_ahead, R"(
2:mov r8, rdi
  cmp rcx, 10
  cmove r8, rsi
  mov byte ptr [r8], 5
patch_ahead_target:
  mov edx, 1
  add rax, rdx
  dec rcx
  jnz 2b
  ret)");
LABEL(patch_ahead_target);

SNIPPET(patch_behind, R"(
patch_behind_target:
2:mov edx, 1
  add rax, rdx
  jmp 4f
3:mov byte ptr [r8], 5
  dec rcx
  jnz 2b
  ret
4:mov r8, rdi
  cmp rcx, 10
  cmove r8, rsi
  jmp 3b)");
LABEL(patch_behind_target);

SNIPPET(patch_every_round, R"(
2:mov [rip + 3f + 1], ecx
3:mov edx, 0
  add rax, rdx
  dec rcx
  jnz 2b
  ret)");

SNIPPET(count_beside_code, R"(
2:inc qword ptr [rip + 3f]
  dec rcx
  jnz 2b
  mov rax, [rip + 3f]
  ret
3:.quad 0)");

SNIPPET(constant, "mov eax, 1; ret");

SNIPPET(sum_calls, R"(
2:call rdi
  add rbx, rax
  dec rcx
  jnz 2b
  ret)");

// Each makes the copy of `constant` at RDI return SIL, R8 times over.
#define WRITER(name, text) SNIPPET(name, "2:" text "; dec r8; jnz 2b; ret")
WRITER(store_byte, "mov [rdi + 1], sil");
WRITER(store_from_before,
       "mov eax, esi; shl eax, 8; mov al, 0xb8; shl rax, 48; mov [rdi - 6], rax");
WRITER(store_vector, "movups xmm0, [rdi - 14]; pinsrb xmm0, esi, 15; movups [rdi - 14], xmm0");
WRITER(exchange, "mov eax, esi; xchg [rdi + 1], eax");
WRITER(modify, "mov eax, [rdi + 1]; xor eax, esi; lock xor [rdi + 1], eax");
WRITER(push_word, "mov rdx, rsp; lea rsp, [rdi + 3]; push si; mov rsp, rdx");
WRITER(repeat_store, "mov eax, esi; mov ecx, 1; inc rdi; rep stosb; sub rdi, 2");

// Covers RCX bytes at RDI with AL.
SNIPPET(fill, "rep stosb; ret");

namespace {

constexpr u64 kLate = 10;

u64 run_patching(const u8* code, const u8* end, const u8* target, bool through_alias) {
  const u64 frame = new_frame(), window = new_window();
  map(window, frame);
  copy(window, code, end);
  const u64 immediate = (through_alias ? frame : window) + (target - code) + 1;
  return run(window, {.rcx = kHot, .rsi = immediate, .rdi = new_frame()}).rax;
}

bool returns(u64 function, u64 value) {
  return run(sum_calls, {.rcx = kHot, .rdi = function}).rbx == kHot * value;
}

// The writer first grows hot on the page while that holds no code that has run.
void check_writer(const u8* writer, const char* sentence) {
  constexpr u64 kChunk = 128;
  constexpr u64 kOffsets[] = {kPage, kPage + kChunk, kPage + kChunk - 1};
  bool seen = true;
  for (const u64 offset : kOffsets) {
    const u64 function = map_new_pages(2) + offset;
    copy(function, constant, constant_end);
    run(writer, {.rsi = 2, .rdi = function, .r8 = kHot});
    seen &= returns(function, 2);
    run(writer, {.rsi = 3, .rdi = function, .r8 = 3});
    seen &= returns(function, 3);
  }
  check(seen, sentence);
}

void check_long_fill() {
  constexpr u64 kIncrementEax = 0xc0ff, kReturn = 0xc3;
  const u64 pages = map_new_pages(3), function = pages + kPage + 1000;
  at(function) = kIncrementEax | kReturn << 16;
  const u64 before = run(sum_calls, {.rcx = kHot, .rdi = function}).rax;
  run(fill, {.rax = kReturn, .rcx = 3 * kPage, .rdi = pages});
  const u64 after = run(sum_calls, {.rcx = kHot, .rdi = function}).rax;
  check(before == kHot && after == 0, "REP STOS over whole pages replaces the code in them");
}

}  // namespace

void test_main() {
  check_equal(run_patching(patch_ahead, patch_ahead_end, patch_ahead_target, false),
              kHot + 4 * kLate, "a store changes the very next instruction");
  check_equal(run_patching(patch_ahead, patch_ahead_end, patch_ahead_target, true),
              kHot + 4 * kLate, "so does a store through another mapping");
  check_equal(run_patching(patch_behind, patch_behind_end, patch_behind_target, false),
              kHot + 4 * (kLate - 1), "a store changes another block of the same loop");
  check_equal(run(patch_every_round, {.rcx = kHot}).rax, kHot * (kHot + 1) / 2,
              "a loop may change itself in every round");
  check_equal(run(count_beside_code, {.rcx = kHot}).rax, kHot, "data may lie beside hot code");

  check_writer(store_byte, "a byte store changes a called function");
  check_writer(store_from_before, "so does a store that begins in the chunk or page before");
  check_writer(store_vector, "so does an SSE store");
  check_writer(exchange, "so does XCHG");
  check_writer(modify, "so does a locked XOR");
  check_writer(push_word, "so does PUSH");
  check_writer(repeat_store, "so does a short REP STOS");
  check_long_fill();
}
