#include "tests/cpu-model/differential/arena.h"

#include <Zydis/Zydis.h>
#include <fmt/format.h>

#include <cstring>

#include "tests/cpu-model/differential/layout.h"
#include "tests/cpu-model/differential/random.h"

extern "C" const std::byte differential_driver[], differential_driver_end[];

namespace differential {
namespace {

constexpr std::uint64_t kEntryVariable = kDriverVariables;

// Never called: it holds the driver's bytes. In each round the driver copies a State into place,
// loads the registers from it, calls the program, and stores and copies everything back.
[[gnu::naked, gnu::used]] void hold_driver() {
  asm(R"(
    .globl differential_driver, differential_driver_end
    .macro each_general instruction
      .set slot, %c[work]
      .irp name, rax, rcx, rdx, rbx, rsp, rbp, rsi, rdi, r8, r9, r10, r11, r12, r13, r14, r15
        \instruction \name
        .set slot, slot + 8
      .endr
    .endm
    .macro load_general name
      mov slot, %%\name
    .endm
    .macro store_general name
      mov %%\name, slot
    .endm

  differential_driver:
    .irp name, rbx, rbp, r12, r13, r14, r15
      push %%\name
    .endr
    stmxcsr %c[variables] + 24
    mov %%rsp, %c[variables] + 8
    movq $%c[states], %c[variables] + 16
  1:mov %c[variables] + 16, %%rsi
    mov $%c[work], %%edi
    mov $%c[size] / 8, %%ecx
    rep movsq
    .irp i, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
      vmovdqu %c[vector] + 32 * \i, %%ymm\i
    .endr
    ldmxcsr %c[flags] + 8
    pushq %c[flags]
    popfq
    each_general load_general
    call *%c[variables]
    each_general store_general
    mov %c[variables] + 8, %%rsp
    pushfq
    popq %c[flags]
    andq $~0x200, %c[flags]  # a process cannot choose IF
    stmxcsr %c[flags] + 8
    .irp i, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15
      vmovdqu %%ymm\i, %c[vector] + 32 * \i
    .endr
    mov $%c[work], %%esi
    mov %c[variables] + 16, %%rdi
    mov $%c[size] / 8, %%ecx
    rep movsq
    mov %%rdi, %c[variables] + 16
    cmp $%c[states_end], %%rdi
    jb 1b
    vzeroupper
    ldmxcsr %c[variables] + 24
    .irp name, r15, r14, r13, r12, rbp, rbx
      pop %%\name
    .endr
    ret
  differential_driver_end:)"
      :
      : [variables] "i"(kDriverVariables), [work] "i"(kWorkingState), [size] "i"(sizeof(State)),
        [flags] "i"(kWorkingState + offsetof(State, flags)),
        [vector] "i"(kWorkingState + offsetof(State, vector)), [states] "i"(kStates),
        [states_end] "i"(kArena + kArenaSize));
}

State random_state(Random& random) {
  constexpr unsigned kRsp = 4, kR15 = 15;
  constexpr std::uint64_t kExceptionsMasked = 0x1f80, kRoundingAndFlushing = 0xe040;
  State state = {};
  for (auto& word : state.general) word = random.integer();
  for (auto& word : state.data) word = random.one_in(2) ? random.integer() : random.floating();
  for (auto& vector : state.vector) {
    const bool floating = random.one_in(2);
    for (auto& word : vector) word = floating ? random.floating() : random.integer();
  }
  state.general[kRsp] = kData;  // the stack lies just below
  state.general[kR15] = kData;
  state.flags = random.bits() & kArithmeticFlags;
  state.mxcsr = kExceptionsMasked | (random.one_in(4) ? random.bits() & kRoundingAndFlushing : 0);
  return state;
}

void put(Arena& arena, std::uint64_t address, const void* bytes, std::size_t size) {
  std::memcpy(&arena.at(address - kArena), bytes, size);
}

std::string name_word(std::size_t offset) {
  if (offset < offsetof(State, flags)) {
    return ZydisRegisterGetString(ZydisRegisterEncode(ZYDIS_REGCLASS_GPR64, offset / 8));
  }
  if (offset == offsetof(State, flags)) return "flags";
  if (offset < offsetof(State, vector)) return "mxcsr";
  if (offset < offsetof(State, stack)) {
    const std::size_t word = (offset - offsetof(State, vector)) / 8;
    return fmt::format("word {} of ymm{}", word % 4, word / 4);
  }
  return fmt::format("memory at {:#x}", kWorkingState + offset);
}

}  // namespace

Arena lay_out(const Program& program, std::uint64_t input_seed) {
  Arena arena(kArenaSize);
  put(arena, kDriver, differential_driver, differential_driver_end - differential_driver);
  put(arena, kEntryVariable, &program.address, sizeof program.address);
  put(arena, program.address, program.code.data(), program.code.size());
  Random random(input_seed);
  for (unsigned round = 0; round < kRounds; ++round) {
    const State state = random_state(random);
    put(arena, kStates + round * sizeof state, &state, sizeof state);
  }
  return arena;
}

std::string first_difference(const Arena& expected, const Arena& actual,
                             std::uint64_t ignored_flags) {
  for (std::size_t place = 0; place < kRounds * sizeof(State); place += 8) {
    std::uint64_t wanted = 0, got = 0;
    std::memcpy(&wanted, &expected[kStates - kArena + place], 8);
    std::memcpy(&got, &actual[kStates - kArena + place], 8);
    const std::size_t offset = place % sizeof(State);
    const std::uint64_t ignored = offset == offsetof(State, flags) ? ignored_flags : 0;
    if (((wanted ^ got) & ~ignored) != 0) {
      return fmt::format("after round {}, {} is {:#x} and should be {:#x}", place / sizeof(State),
                         name_word(offset), got & ~ignored, wanted & ~ignored);
    }
  }
  return "";
}

}  // namespace differential
