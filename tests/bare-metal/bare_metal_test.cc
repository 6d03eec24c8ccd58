// Boots each kernel of kernels/ on every engine. All its checks must pass, the engines must agree
// on output, steps and state, and the code under test must really have been compiled.
#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <string>
#include <vector>

#include "emulator/machine.h"

namespace {

// See library/kernel.ld. Copies of snippets lie higher still.
constexpr cpu::Virtual kFirstSnippet{0x200000};
// Well below kHot in library/snippet.h.
constexpr std::uint32_t kHotThreshold = 40;
// Far more than any kernel needs, so that a hang becomes a failure.
constexpr cpu::Steps kStepLimit = 100'000'000;

struct Result {
  std::string output;
  std::string ending;
  cpu::Steps steps = 0;
  std::string digest;
  cpu::EngineStatistics statistics;
  unsigned compiled_snippets = 0;
};

Result boot(const std::string& kernel, cpu::Engine engine, cpu::Tiers tiers = cpu::Tiers::kRegions,
            std::string_view model = cpu::kDefaultModel) {
  unsigned compiled_snippets = 0;
  emulator::MachineOptions options;
  options.kernel = std::filesystem::path(KERNEL_FOLDER) / (kernel + ".elf");
  options.memory_bytes = std::uint64_t{32} << 20;
  options.set_seed(1);
  options.processors.model = model;
  options.processors.count = kernel == "four_cpus" ? 4 : 1;
  options.processors.engine = {.engine = engine,
                               .tiers = tiers,
                               .warm_threshold = 2,
                               .hot_threshold = kHotThreshold,
                               .wait_for_compiler = true,
                               .cache_folder = KERNEL_FOLDER "/code",
                               .on_code = [&](const cpu::CompiledCode& code) {
                                 compiled_snippets += code.guest >= kFirstSnippet;
                               }};

  Result result;
  emulator::Machine machine(options);
  machine.observe_output([&](std::string_view text) { result.output += text; });
  try {
    const auto outcome = machine.run_until(kStepLimit);
    result.ending = outcome ? emulator::name(outcome->kind) : "still running";
  } catch (const cpu::EnginesDiffer& difference) {
    ADD_FAILURE() << difference.what() << "\nafter:\n" << result.output;
    return result;
  }
  result.steps = machine.position();
  result.digest = machine.state_digest();
  result.statistics = machine.processors().statistics();
  result.compiled_snippets = compiled_snippets;
  return result;
}

std::vector<std::string> kernel_names() {
  std::vector<std::string> names;
  for (const auto& file : std::filesystem::directory_iterator(KERNEL_SOURCES)) {
    if (file.path().extension() == ".cc") names.push_back(file.path().stem());
  }
  std::ranges::sort(names);
  return names;
}

class BareMetal : public testing::TestWithParam<std::string> {
 protected:
  static void expect_agreement_with_interpreter(cpu::Engine engine,
                                                cpu::Tiers tiers = cpu::Tiers::kRegions) {
    const Result expected = boot(GetParam(), cpu::Engine::kInterpreter);
    const Result actual = boot(GetParam(), engine, tiers);
    if (HasFailure()) return;
    EXPECT_EQ(actual.output, expected.output);
    EXPECT_EQ(actual.ending, expected.ending);
    EXPECT_EQ(actual.steps, expected.steps);
    EXPECT_EQ(actual.digest, expected.digest);
    EXPECT_GT(actual.compiled_snippets, 0U);
    EXPECT_GT(actual.statistics.compiled_steps, actual.steps / 10);
  }
};

TEST_P(BareMetal, PassesItsChecksOnEveryModel) {
  for (const std::string& model : cpu::model_names()) {
    SCOPED_TRACE(model);
    const Result result = boot(GetParam(), cpu::Engine::kInterpreter, {}, model);
    const std::string& output = result.output;
    EXPECT_EQ(result.ending, "poweroff");
    EXPECT_TRUE(output.find("PASS ") != std::string::npos &&
                output.find("FAIL ") == std::string::npos && output.ends_with("DONE\n"))
        << output;
  }
}

TEST_P(BareMetal, RunsTheSameStitched) {
  expect_agreement_with_interpreter(cpu::Engine::kJit, cpu::Tiers::kBoth);
}

TEST_P(BareMetal, RunsTheSameInRegions) {
  expect_agreement_with_interpreter(cpu::Engine::kJit);
}

TEST_P(BareMetal, RunsTheSameInLockstep) {
  expect_agreement_with_interpreter(cpu::Engine::kLockstep);
}

TEST(BochsPanic, EndsOnlyTheRun) {
  EXPECT_EQ(boot("bad_resume", cpu::Engine::kInterpreter).ending, "unsupported");
  EXPECT_EQ(boot("hello", cpu::Engine::kInterpreter).ending, "poweroff");
}

INSTANTIATE_TEST_SUITE_P(Kernels, BareMetal, testing::ValuesIn(kernel_names()),
                         [](const auto& kernel) { return kernel.param; });

}  // namespace
