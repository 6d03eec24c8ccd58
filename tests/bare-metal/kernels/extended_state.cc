// XSAVE and XRSTOR in the standard form. Bochs gets the compacted form and AVX-512's state wrong,
// so no model has those.
#include "tests/bare-metal/library/paging.h"
#include "tests/bare-metal/library/report.h"
#include "tests/bare-metal/library/snippet.h"

// RAX chooses the components, and RDI is the area.
SNIPPET(enable, "xsetbv; ret");
SNIPPET(save, "xsave [rdi]; ret");
SNIPPET(restore, "xrstor [rdi]; ret");
SNIPPET(save_compacted, "xsavec [rdi]; ret");
SNIPPET(save_supervisor, "xsaves [rdi]; ret");
SNIPPET(restore_supervisor, "xrstors [rdi]; ret");

// Leaves RCX in every quarter of YMM15.
SNIPPET(count_in_vector, R"(
  vpxor ymm15, ymm15, ymm15
  vpcmpeqq ymm0, ymm0, ymm0
2:vpsubq ymm15, ymm15, ymm0
  dec rcx
  jnz 2b
  ret)");

// Gives YMM15's lower half in RAX, its upper half in RBX, and MXCSR in RCX.
SNIPPET(inspect, R"(
  vmovq rax, xmm15
  vextracti128 xmm0, ymm15, 1
  vmovq rbx, xmm0
  stmxcsr [rsp - 8]
  mov ecx, [rsp - 8]
  ret)");

namespace {

constexpr u64 kX87 = 1, kSse = 2, kAvx = 4, kAll = kX87 | kSse | kAvx, kAvx512 = 0xe0;
constexpr u64 kMxcsr = 24, kPresentComponents = 512, kCompactedComponents = 520;
constexpr u32 kDefaultMxcsr = 0x1f80, kRoundingDown = kDefaultMxcsr | 1 << 13;
constexpr u64 kSaved = 10 * kHot, kLater = kHot;

// Saves a state, and then changes the registers.
u64 saved_area() {
  const u64 area = new_frame();
  run(count_in_vector, {.rcx = kSaved});
  run(save, {.rax = kAll, .rdi = area});
  run(count_in_vector, {.rcx = kLater});
  return area;
}

Frame restored(u64 area, u64 components) {
  run(restore, {.rax = components, .rdi = area});
  return run(inspect);
}

void check_vectors() {
  u64 area = saved_area();
  Frame state = restored(area, kAvx);
  check(state.rax == kLater && state.rbx == kSaved, "the upper halves are restored alone");
  state = restored(area, kAll);
  check(state.rax == kSaved && state.rbx == kSaved, "or with the lower");

  area = saved_area();
  at(area + kPresentComponents) = kX87 | kSse;
  state = restored(area, kAll);
  check(state.rax == kSaved && state.rbx == 0, "absent upper halves become zero");
  area = saved_area();
  at(area + kPresentComponents) = 0;
  state = restored(area, kSse);
  check(state.rax == 0 && state.rbx == kLater, "clearing the lower halves leaves the upper");
}

void check_mxcsr() {
  const u64 area = saved_area();
  at(area + kPresentComponents) = 0;
  at<u32>(area + kMxcsr) = kRoundingDown;
  check_equal(restored(area, kX87).rcx, kDefaultMxcsr, "MXCSR is no part of the x87's state");
  check_equal(restored(area, kAvx).rcx, kRoundingDown, "AVX loads it, even if absent");
  at<u32>(area + kMxcsr) = ~0U;
  check_equal(run(restore, {.rax = kSse, .rdi = area}).vector, kGeneralProtection,
              "its reserved bits are refused");
}

void check_hidden_forms() {
  constexpr u32 kStateLeaf = 0x0d, kOptimisedSave = 1;
  const u64 area = saved_area();
  const Frame operands = {.rax = kAll, .rdi = area};
  check_equal(cpuid(kStateLeaf, 1).eax & ~kOptimisedSave, 0, "there is no compacted form");
  check(run(save_compacted, operands).vector == kInvalidOpcode &&
            run(save_supervisor, operands).vector == kInvalidOpcode &&
            run(restore_supervisor, operands).vector == kInvalidOpcode,
        "nor its instructions");
  at(area + kCompactedComponents) = u64{1} << 63 | kAll;
  check_equal(run(restore, operands).vector, kGeneralProtection, "and XRSTOR refuses it");
  check_equal(cpuid(kStateLeaf).eax, kAll, "there is no state beyond AVX");
  check_equal(run(enable, {.rax = kAll | kAvx512}).vector, kGeneralProtection,
              "nor can any be enabled");
}

}  // namespace

void test_main() {
  write_cr4(read_cr4() | kCr4Xsave);
  run(enable, {.rax = kAll});
  check_vectors();
  check_mxcsr();
  check_hidden_forms();
}
