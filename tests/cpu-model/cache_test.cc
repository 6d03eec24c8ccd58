// The model of the last-level cache, as guests see it and under each engine.
#include "cpu-model/cache.h"

#include <gtest/gtest.h>

#include <string>

#include "tests/cpu-model/guest_code.h"
#include "tests/cpu-model/test_machine.h"

namespace cpu::test {
namespace {

constexpr std::uint64_t kCode = TestMachine::kCode;
constexpr CacheGeometry kSmall = {.bytes = 32 << 10, .ways = 8};
constexpr std::uint64_t kWaySize = kSmall.bytes / kSmall.ways;
constexpr Owner kFirst{1};
constexpr Owner kSecond{2};

// Its lines are all in one set.
class OneSet {
 public:
  Cache& cache() { return *machine_.processors().cache(); }
  static Physical line(unsigned number) { return Physical(TestMachine::kData + number * kWaySize); }

  std::uint64_t misses_in(unsigned first, unsigned count) {
    const std::uint64_t before = cache().misses();
    for (unsigned number = first; number < first + count; ++number) cache().use(line(number), 8);
    return cache().misses() - before;
  }

 private:
  TestMachine machine_{{.engine = {.engine = Engine::kInterpreter}, .cache = kSmall}};
};

TEST(Cache, EvictsTheLeastRecentlyUsedLine) {
  OneSet set;
  EXPECT_EQ(set.misses_in(0, 8), 8);
  EXPECT_EQ(set.misses_in(0, 8), 0);
  EXPECT_EQ(set.misses_in(0, 1), 0);
  EXPECT_EQ(set.misses_in(8, 1), 1);
  EXPECT_EQ(set.misses_in(0, 1), 0);
  EXPECT_EQ(set.misses_in(2, 7), 0);
  EXPECT_EQ(set.misses_in(1, 1), 1);
}

TEST(Cache, AFlushTakesOneLineAndLeavesItsWayFree) {
  for (const unsigned flushed : {0, 3, 7}) {
    OneSet set;
    set.misses_in(0, 8);
    set.cache().flush(OneSet::line(flushed));
    EXPECT_EQ(set.misses_in(flushed, 1), 1);
    EXPECT_EQ(set.misses_in(0, 8), 0);
  }
}

TEST(Cache, PartsNeitherEvictNorShareNorFlushEachOthersLines) {
  OneSet set;
  set.cache().partition({.owners_ways = 4, .trusted_ways = 2});
  set.misses_in(0, 2);
  set.cache().run_as(kFirst);
  EXPECT_EQ(set.misses_in(0, 20), 20);
  set.cache().use_as_trusted(OneSet::line(30), kPageSize);
  set.cache().run_as(Owner::kNobody);
  EXPECT_EQ(set.misses_in(0, 2), 0);
  EXPECT_EQ(set.misses_in(19, 1), 1);
  set.cache().flush(OneSet::line(19));
  set.cache().flush();
  set.cache().run_as(kFirst);
  EXPECT_EQ(set.misses_in(16, 4), 0);
}

TEST(Cache, TheOwnersWaysAreEmptiedForAnotherOwnerThoughOthersRanBetween) {
  OneSet set;
  set.cache().partition({.owners_ways = 4, .trusted_ways = 2});
  const auto misses_of = [&](Owner owner) {
    set.cache().run_as(Owner::kNobody);
    set.misses_in(10, 2);
    set.cache().run_as(owner);
    return set.misses_in(0, 2);
  };
  EXPECT_EQ(misses_of(kFirst), 2);
  EXPECT_EQ(misses_of(kFirst), 0);
  EXPECT_EQ(misses_of(kSecond), 2);
  EXPECT_EQ(misses_of(kFirst), 2);
}

// Or the kernel could put its stack or its tables on a line, and time the delivery.
TEST(Cache, ClassesChangeAtEachCrossingAndAnInterruptIsTheKernelsFromItsStart) {
  TestMachine machine({.cache = CacheGeometry()});
  Cache& cache = *machine.processors().cache();
  cache.partition({.owners_ways = 8, .trusted_ways = 2});
  machine.processors().add_crossing_probe([&](const Crossing& crossing) {
    if (crossing.kind == Crossing::Kind::kToUser) machine.processors().set_owner(0, kFirst);
  });
  machine.store(kCode, GUEST_CODE("mov 0x200000, %rax; hlt"));
  machine.start(kCode, Privilege::kUser);
  ASSERT_TRUE(machine.run());
  const auto misses = [&](std::uint64_t address) {
    const std::uint64_t before = cache.misses();
    cache.use(Physical(address), 1);
    return cache.misses() - before;
  };
  const std::uint64_t frame = machine.registers().general[kRsp];
  EXPECT_EQ(misses(frame), 0);
  EXPECT_EQ(misses(TestMachine::kData), 1);
  cache.run_as(kFirst);
  EXPECT_EQ(misses(frame), 1);
  EXPECT_EQ(misses(TestMachine::kData), 0);
}

TEST(Cache, MissesShowInTheTimeStampCounter) {
  const Bytes code = GUEST_CODE(R"(
    mov $0x200000, %esi
    rdtsc; mov %eax, %r8d; mov (%rsi), %rbx; rdtsc; sub %eax, %r8d; neg %r8d
    rdtsc; mov %eax, %r9d; mov (%rsi), %rbx; rdtsc; sub %eax, %r9d; neg %r9d
    clflush (%rsi)
    rdtsc; mov %eax, %r10d; mov (%rsi), %rbx; rdtsc; sub %eax, %r10d; neg %r10d
    wbinvd
    rdtsc; mov %eax, %r11d; mov 60(%rsi), %rbx; rdtsc; sub %eax, %r11d; neg %r11d
    hlt
  )");
  for (const bool has_cache : {true, false}) {
    TestMachine machine({.cache = has_cache ? std::optional(CacheGeometry()) : std::nullopt});
    machine.store(kCode, code);
    machine.start(kCode);
    ASSERT_TRUE(machine.run());
    const std::uint64_t miss = has_cache ? Cache::kMissCycles : 0;
    const auto general = machine.registers().general;
    EXPECT_EQ(general[kR8], 3 + miss);
    EXPECT_EQ(general[kR9], 3);
    EXPECT_EQ(general[kR10], 3 + miss);
    EXPECT_EQ(general[kR11], 3 + 2 * miss);
  }
}

// More loads than ways come before each side exit, so repeating them would miss again. The string
// instructions go in bulk or by element, as the fast path has it.
TEST(Cache, EveryEngineAndEveryPathLeavesTheSameState) {
  const Bytes code = GUEST_CODE(R"(
    mov $300, %r15d
 1: imul $1237, %r15d, %ebx; and $0xffff, %ebx; add $0x200000, %ebx
    .irp way, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9
    add \way * 0x1000(%rbx), %rax
    .endr
    cmovz 0x40000(%rbx), %rdx; cmp 0x50000(%rbx), %rax
    mov 0x300000, %rdx
    add %rax, 0x20000(%rbx); push 0x30000(%rbx); pop 0x31000(%rbx); call 2f
    vmovdqu 0x60000(%rbx), %ymm0; vpmaskmovd %ymm0, %ymm0, 0x61000(%rbx)
    lea 3(%rbx), %esi; lea 0x80005(%rbx), %edi; mov $70, %ecx; rep movsq
    mov $300, %ecx; rep stosb
    rdtsc; add %rax, %r14
    dec %r15d
    jnz 1b
    hlt
 2: ret
  )");
  const auto state_after = [&](Way way, bool is_all_slow) {
    TestMachine machine({.engine = eager(way), .cache = kSmall});
    machine.watched = [&](Physical frame, Access access) {
      return access != Access::kFetch && (is_all_slow || frame == Physical(0x300000));
    };
    machine.store(kCode, code);
    machine.start(kCode);
    EXPECT_TRUE(machine.run());
    EXPECT_GT(machine.processors().cache()->misses(), 6000);
    if (way == Way::kInRegions) {
      EXPECT_GT(machine.processors().statistics().compiled_steps, 2000);
      EXPECT_GT(machine.processors().statistics().side_exits, 200);
    }
    return machine.state();
  };
  const auto expected = state_after(Way::kInterpreted, /*is_all_slow=*/true);
  for (const Way way : {Way::kInterpreted, Way::kStitched, Way::kInRegions, Way::kInLockstep}) {
    EXPECT_TRUE(state_after(way, /*is_all_slow=*/false) == expected) << static_cast<int>(way);
  }
}

TEST(Cache, ItsProbeIsInlinedAndLeavesNothingWhenItIsOff) {
  const Bytes code = GUEST_CODE(R"(
    mov $200000, %ecx
 1: add 0x200000(, %rcx, 8), %rax; add %rax, 0x500000(%rcx); push %rax; pop %rbx
    dec %ecx
    jnz 1b
    hlt
  )");
  const auto size_of_ir = [&](std::optional<CacheGeometry> cache) {
    std::size_t size = 0;
    EngineOptions engine = eager(Engine::kJit);
    engine.inspect_ir = [&](Virtual /*head*/, std::string& ir) {
      EXPECT_EQ(ir.find("annotation"), std::string::npos);
      size = ir.size();
    };
    TestMachine machine({.engine = engine, .cache = cache});
    machine.store(kCode, code);
    machine.start(kCode);
    EXPECT_TRUE(machine.run());
    EXPECT_GT(machine.processors().statistics().compiled_steps, 1'100'000);
    return size;
  };
  EXPECT_LT(size_of_ir(std::nullopt), size_of_ir(kSmall));
}

}  // namespace
}  // namespace cpu::test
