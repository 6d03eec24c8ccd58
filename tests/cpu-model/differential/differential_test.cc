// Random programs must give the same results compiled as interpreted, and the same on the host CPU
// wherever the architecture defines them. For a longer run:
//   SVA_DIFFERENTIAL_SEED=1000 SVA_DIFFERENTIAL_COUNT=500 ./differential-tests
#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <string>
#include <tuple>
#include <vector>

#include "tests/cpu-model/differential/arena.h"
#include "tests/cpu-model/differential/host.h"
#include "tests/cpu-model/differential/layout.h"
#include "tests/cpu-model/differential/program.h"
#include "tests/cpu-model/test_machine.h"

namespace differential {
namespace {

using cpu::Privilege;
using cpu::test::TestMachine;
using cpu::test::Way;

constexpr unsigned kLength = 30;
// Programs in each test. Compiling one costs far more than running it.
constexpr unsigned kCompiledCount = 20, kInterpretedCount = 400;

struct Result {
  Arena arena;
  std::string trouble = {};                            // empty if the program returned
  std::map<std::string, cpu::test::Bytes> state = {};  // of an emulated processor
};

using Runner = std::function<std::vector<Result>(const std::vector<Recipe>&)>;

Arena arena_for(const Recipe& recipe) {
  return lay_out(generate(recipe), ~recipe.seed);
}

std::vector<Result> on_host(const std::vector<Recipe>& recipes) {
  std::vector<Result> results;
  for (const Recipe& recipe : recipes) results.push_back({run_on_host(arena_for(recipe))});
  return results;
}

Result run_in(TestMachine& machine, Privilege privilege, Arena arena, bool has_driver) {
  // Leaving the driver in place saves compiling it again.
  const std::size_t skipped = has_driver ? kDriverVariables - kArena : 0;
  machine.store(kArena + skipped,
                {reinterpret_cast<const std::uint8_t*>(&arena[skipped]), arena.size() - skipped});
  constexpr std::uint64_t kHalt = TestMachine::kCode + 7;
  static_assert(kDriver == 0x400000);
  machine.store(TestMachine::kCode, {{0xb8, 0, 0, 0x40, 0, 0xff, 0xd0, 0xf4}});  // call it; hlt
  machine.start(TestMachine::kCode, privilege);

  Result result;
  try {
    if (!machine.run()) result.trouble = "the program did not end";
  } catch (const cpu::EnginesDiffer& difference) {
    result.trouble = difference.what();
  }
  if (const auto vector = machine.fault_vector(); vector && result.trouble.empty()) {
    constexpr unsigned kGeneralProtection = 13;
    const std::uint64_t frame = machine.registers().general[cpu::kRsp];
    if (*vector != kGeneralProtection || machine.load64(frame + 8) != kHalt) {
      result.trouble = fmt::format("exception {}, with {:#x} and {:#x} on the stack", *vector,
                                   machine.load64(frame), machine.load64(frame + 8));
    }
  }
  std::memcpy(arena.data(), machine.load(kArena, kArenaSize).data(), kArenaSize);
  result.arena = std::move(arena);
  return result;
}

Runner emulated(Way way, Privilege privilege) {
  return [=](const std::vector<Recipe>& recipes) {
    TestMachine machine(cpu::test::eager(way));
    std::vector<Result> results;
    std::uint64_t instructions = 0;
    for (const Recipe& recipe : recipes) {
      results.push_back(run_in(machine, privilege, arena_for(recipe), !results.empty()));
      if (recipe.results == Results::kAny) results.back().state = machine.state();
      if (!results.back().trouble.empty()) return results;
      instructions += recipe.length;
    }
    if (way != Way::kInterpreted) {
      const cpu::EngineStatistics statistics = machine.processors().statistics();
      EXPECT_GT(way == Way::kStitched
                    ? statistics.instructions_stitched
                    : statistics.instructions_inlined + statistics.instructions_called,
                instructions);
      EXPECT_GT(statistics.compiled_steps, instructions * kRounds / 2);
    }
    return results;
  };
}

std::string difference(const Recipe& recipe, const Result& expected, const Result& actual) {
  if (!expected.trouble.empty()) return "in the reference, " + expected.trouble;
  if (!actual.trouble.empty()) return actual.trouble;
  const std::uint64_t ignored =
      recipe.results == Results::kDefined ? generate(recipe).undefined_flags : 0;
  std::string found = first_difference(expected.arena, actual.arena, ignored);
  for (const auto& [field, value] : expected.state) {
    if (found.empty() && actual.state.at(field) != value) found = "the processor's " + field;
  }
  return found;
}

// Describes the shortest start of the program that still goes wrong on a fresh machine.
std::string shrink(Recipe recipe, std::string found, const Runner& reference,
                   const Runner& subject) {
  for (unsigned good = 0; good + 1 < recipe.length;) {
    Recipe shorter = recipe;
    shorter.length = (good + recipe.length) / 2;
    std::string again = difference(shorter, reference({shorter})[0], subject({shorter})[0]);
    if (again.empty()) {
      good = shorter.length;
    } else {
      recipe = shorter;
      found = std::move(again);
    }
  }
  return found + "\n" + listing(generate(recipe));
}

std::uint64_t from_environment(const char* name, std::uint64_t otherwise) {
  const char* text = std::getenv(name);
  return text != nullptr ? std::stoull(text) : otherwise;
}

class Differential : public testing::TestWithParam<std::tuple<Mix, Privilege>> {
 protected:
  static Runner on(Way way) { return emulated(way, std::get<Privilege>(GetParam())); }

  // `salt` gives each test programs of its own.
  static void compare(const Runner& reference, const Runner& subject, Results results,
                      unsigned usual_count, std::uint64_t salt) {
    constexpr std::size_t kBatch = 100;  // bounds the memory that a long run takes
    const auto [mix, privilege] = GetParam();
    const std::uint64_t first = from_environment("SVA_DIFFERENTIAL_SEED", 0);
    const std::uint64_t end = first + from_environment("SVA_DIFFERENTIAL_COUNT", usual_count);
    const std::uint64_t stream = (2 * salt + (privilege == Privilege::kUser ? 1 : 0)) << 56;
    for (std::uint64_t seed = first; seed < end;) {
      std::vector<Recipe> recipes;
      for (; seed < end && recipes.size() < kBatch; ++seed) {
        recipes.push_back({seed ^ stream, mix, results, kLength});
      }
      const std::vector<Result> expected = reference(recipes), actual = subject(recipes);
      for (std::size_t i = 0; i < recipes.size(); ++i) {
        const std::string found = difference(recipes[i], expected[i], actual[i]);
        if (found.empty()) continue;
        FAIL() << "SVA_DIFFERENTIAL_SEED=" << (recipes[i].seed ^ stream) << ": "
               << shrink(recipes[i], found, reference, subject);
      }
    }
  }
};

TEST_P(Differential, JitAgreesWithInterpreter) {
  compare(on(Way::kInterpreted), on(Way::kInRegions), Results::kAny, kCompiledCount, 0);
}

TEST_P(Differential, StencilsAgreeWithInterpreter) {
  compare(on(Way::kInterpreted), on(Way::kStitched), Results::kAny, kCompiledCount / 2, 4);
}

TEST_P(Differential, LockstepAgreesWithInterpreter) {
  compare(on(Way::kInterpreted), on(Way::kInLockstep), Results::kAny, kCompiledCount / 4, 1);
}

TEST_P(Differential, InterpreterAgreesWithHost) {
  if (!host_can_run_programs()) GTEST_SKIP() << "the host lacks an extension of Broadwell's";
  compare(on_host, on(Way::kInterpreted), Results::kDefined, kInterpretedCount, 2);
}

TEST_P(Differential, JitAgreesWithHost) {
  if (!host_can_run_programs()) GTEST_SKIP() << "the host lacks an extension of Broadwell's";
  compare(on_host, on(Way::kInRegions), Results::kDefined, kCompiledCount / 4, 3);
}

std::string name_case(const testing::TestParamInfo<Differential::ParamType>& info) {
  const auto [mix, privilege] = info.param;
  const char* const kMixes[] = {"Integer", "Sse", "Avx"};
  return fmt::format("{}In{}Mode", kMixes[static_cast<int>(mix)],
                     privilege == Privilege::kUser ? "User" : "Kernel");
}

INSTANTIATE_TEST_SUITE_P(RandomPrograms, Differential,
                         testing::Combine(testing::Values(Mix::kInteger, Mix::kSse, Mix::kAvx),
                                          testing::Values(Privilege::kKernel, Privilege::kUser)),
                         name_case);

TEST(DifferentialHarness, NamesADifferenceUnlessItIsInAnUndefinedFlag) {
  const Arena expected = arena_for({1, Mix::kInteger, Results::kAny, kLength});
  Arena actual = expected;
  actual[kStates - kArena + 2 * sizeof(State) + offsetof(State, flags)] ^= std::byte{1};
  EXPECT_TRUE(first_difference(expected, actual, 0).starts_with("after round 2, flags is"));
  EXPECT_EQ(first_difference(expected, actual, 1), "");
}

}  // namespace
}  // namespace differential
