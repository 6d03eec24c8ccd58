// Boots the guests of storms/ with many seeds. Whatever becomes of a guest, the emulator must
// neither crash nor hang, and its engines must agree. SVA_STORM_SEED and SVA_STORM_SCALE choose the
// seeds.
#include <fmt/core.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <cstdlib>
#include <iostream>
#include <string>

#include "emulator/machine.h"

namespace fuzz {
namespace {

// See storms/random_code.h.
constexpr cpu::Physical kTally{0x3ff000};
constexpr cpu::Virtual kArena{0x4000'0000};
// Compiling takes far longer than running, so the JIT gets only the start of a storm.
constexpr cpu::Steps kStitchedSteps = 400'000;
constexpr cpu::Steps kStepsInRegions = 80'000;
constexpr unsigned kSecondsToHang = 600;

struct Storm {
  std::string name;
  std::uint64_t seeds;
  cpu::Steps steps;  // after which a guest has lost its way
  std::uint64_t least_mean_tally;
  bool repeats_random_code = false;
};

struct Aftermath {
  std::string ending;
  cpu::Steps steps = 0;
  std::string digest = {};
  std::uint64_t tally = 0;
  cpu::Steps compiled_steps = 0;
};

std::uint64_t number_from(const char* variable) {
  const char* text = std::getenv(variable);
  return text != nullptr ? std::stoull(text) : 1;
}

// As a replay of nothing, so that the machine has no network on the host.
Aftermath weather(const Storm& storm, std::uint64_t seed, cpu::Steps limit,
                  const cpu::EngineOptions& engine) {
  emulator::MachineOptions options = {
      .kernel = "tests/fuzz/storms/" + storm.name + ".elf",
      .share = std::make_shared<emulator::Bytes>(2048),
      .net = emulator::NetworkOptions(),
      .devices = {"edu"},
      .iommu = true,
      .memory_bytes = 8U << 20,
      .processors = {.count = static_cast<unsigned>(1 + (seed % 2)), .engine = engine}};
  options.set_seed(seed);
  emulator::Machine machine(options);
  emulator::MemoryJournal nothing;
  // A guest that sleeps while its timers tick would never reach the limit.
  bool sleeps = false;
  const auto heartbeat = [&] {
    sleeps = machine.now() > std::chrono::minutes(1);
    if (sleeps) machine.pause();
  };
  alarm(kSecondsToHang);
  const auto outcome = machine.run_until(limit, {.replay = &nothing, .heartbeat = heartbeat});
  alarm(0);
  if (sleeps) return {.ending = "asleep"};
  const std::string ending = fmt::format("{} at {:#x}", outcome ? describe(*outcome) : "running",
                                         machine.processors().registers(0).rip.value());
  return {ending, machine.position(), machine.state_digest(),
          machine.memory().peek<std::uint64_t>(kTally).value(),
          machine.processors().statistics().compiled_steps};
}

class Storms : public testing::TestWithParam<Storm> {
 protected:
  void expect_agreement(cpu::EngineOptions engine, cpu::Steps limit) const {
    bool reached_random_code = false;
    engine.wait_for_compiler = true;
    engine.on_code = [&](const cpu::CompiledCode& code) {
      reached_random_code |= code.guest.page() == kArena;
    };
    for (std::uint64_t seed = first_seed_; seed < first_seed_ + scale_; ++seed) {
      std::cout << "seed " << seed << std::endl;
      const Aftermath expected = weather(GetParam(), seed, limit, {cpu::Engine::kInterpreter});
      const Aftermath actual = weather(GetParam(), seed, limit, engine);
      EXPECT_EQ(actual.ending, expected.ending);
      EXPECT_EQ(actual.steps, expected.steps);
      EXPECT_EQ(actual.digest, expected.digest);
      EXPECT_GE(actual.compiled_steps, actual.steps / 10);
    }
    EXPECT_TRUE(reached_random_code || !GetParam().repeats_random_code);
  }

  const std::uint64_t first_seed_ = number_from("SVA_STORM_SEED");
  const std::uint64_t scale_ = number_from("SVA_STORM_SCALE");
};

TEST_P(Storms, AreWeathered) {
  const std::uint64_t count = GetParam().seeds * scale_;
  std::uint64_t tally = 0;
  for (std::uint64_t seed = first_seed_; seed < first_seed_ + count; ++seed) {
    std::cout << "seed " << seed << ": " << std::flush;
    const Aftermath end = weather(GetParam(), seed, GetParam().steps, {cpu::Engine::kInterpreter});
    std::cout << end.tally << " actions in " << end.steps << " steps; " << end.ending << '\n';
    tally += static_cast<std::uint16_t>(end.tally);  // a wrecked guest may leave anything there
  }
  EXPECT_GE(tally / count, GetParam().least_mean_tally);
}

TEST_P(Storms, EndAlikeStitched) {
  expect_agreement({.tiers = cpu::Tiers::kStencils, .warm_threshold = 1}, kStitchedSteps);
}

TEST_P(Storms, EndAlikeInRegions) {
  expect_agreement({.tiers = cpu::Tiers::kRegions, .hot_threshold = 3}, kStepsInRegions);
}

INSTANTIATE_TEST_SUITE_P(Guests, Storms,
                         testing::Values(Storm{"user", 10, 4'000'000, 2000, true},
                                         Storm{"kernel", 20, 1'000'000, 100, true},
                                         Storm{"vmx", 10, 4'000'000, 100},
                                         Storm{"devices", 10, 4'000'000, 2000}),
                         [](const auto& storm) { return storm.param.name; });

}  // namespace
}  // namespace fuzz
