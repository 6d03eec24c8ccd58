#include "tools/debugger/timeline.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <map>
#include <random>

#include "tests/tools/debugger/recorded.h"
#include "tools/debugger/origins.h"

namespace tools::debugger {
namespace {

TEST(Timeline, ReachesTheSameStatesInAnyOrderWithFewCheckpoints) {
  const Recorded recorded("four_cpus", 4);
  Replay replay(recorded.options);
  const TimelineLimits limits = {.interval = replay.end() / 50, .checkpoints = 12};
  Timeline timeline(replay, limits);
  std::mt19937_64 random(1);
  std::map<cpu::Steps, std::string> digests = {{0, ""}, {limits.interval, ""}, {replay.end(), ""}};
  while (digests.size() < 16) digests[random() % replay.end()];
  for (auto& [position, digest] : digests) {
    ASSERT_TRUE(timeline.run_to(position));
    digest = replay.machine().state_digest();
  }
  EXPECT_EQ(timeline.checkpoint_count(), limits.checkpoints);

  for (int round = 0; round < 30; ++round) {
    const auto& [position, digest] = *std::next(digests.begin(), random() % digests.size());
    ASSERT_TRUE(timeline.go_to(position));
    ASSERT_EQ(timeline.position(), position);
    EXPECT_EQ(replay.machine().state_digest(), digest) << position;
    EXPECT_LE(timeline.checkpoint_count(), limits.checkpoints);
  }
}

TEST(Timeline, DropsCheckpointsThatTakeTooManyBytes) {
  const Recorded recorded("four_cpus", 4);
  Replay replay(recorded.options);
  Timeline timeline(replay, {.interval = replay.end() / 20, .bytes = 1});
  timeline.run_to(replay.end());
  EXPECT_EQ(timeline.checkpoint_count(), 3U);
  EXPECT_TRUE(timeline.go_to(5));
  EXPECT_EQ(timeline.position(), 5U);
}

TEST(Origins, AgreeWithAWatchOverTheWholeRun) {
  const Recorded recorded("four_cpus", 4);
  Replay replay(recorded.options);
  Timeline timeline(replay, {.interval = replay.end() / 30});
  emulator::MemoryGate& memory = replay.machine().memory();
  std::map<std::uint64_t, std::vector<cpu::Steps>> writes;  // by byte
  const auto watcher = memory.add_watcher({.written = [&](const emulator::MemoryAccess& write) {
    if (write.who.kind == cpu::Requester::Kind::kPageWalk) return;
    for (std::size_t i = 0; i < write.bytes.size(); ++i) {
      writes[write.address.value() + i].push_back(replay.position());
    }
  }});
  memory.watch(watcher, cpu::Physical(0), 4 << 20, emulator::Watch::kWrites);
  timeline.run_to(replay.end());
  memory.unwatch_all(watcher);

  std::mt19937_64 random(2);
  std::vector<Question> questions;
  std::vector<std::optional<cpu::Steps>> expected;
  while (questions.size() < 60) {
    const auto& [byte, steps] = *std::next(writes.begin(), random() % writes.size());
    // At a write, which does not count yet, just after one, or anywhere.
    const cpu::Steps before = random() % 3 == 0 ? random() % replay.end()
                                                : steps[random() % steps.size()] + (random() % 2);
    questions.push_back({sva::PhysicalRange{sva::Physical(byte), 1}, before});
    const auto later = std::ranges::lower_bound(steps, before);
    expected.push_back(later == steps.begin() ? std::nullopt : std::optional(*std::prev(later)));
  }
  find_origins(timeline, questions);
  for (std::size_t i = 0; i < questions.size(); ++i) {
    const auto& answer = questions[i].answer;
    EXPECT_EQ(answer ? std::optional(answer->position) : std::nullopt, expected[i]) << i;
  }
}

class StepCounter final : public cpu::StepObserver {
 public:
  explicit StepCounter(cpu::Processors& processors) : processors_(processors) {}
  void before_instruction() override {
    processors_.registers(processors_.running());
    ++count;
  }

  cpu::Steps count = 0;

 private:
  cpu::Processors& processors_;
};

TEST(StepObserver, LeavesTheRunAsItIs) {
  for (const auto& [kernel, cpus] : {std::pair("interrupts", 1U),
                                     {"debugging", 1U},
                                     {"faults", 1U},
                                     {"virtualization", 1U},
                                     {"four_cpus", 4U}}) {
    std::vector<std::string> digests;
    for (const bool observed : {false, true}) {
      emulator::Machine machine(bare_metal(kernel, cpus));
      StepCounter counter(machine.processors());
      machine.processors().observe_steps(observed ? &counter : nullptr);
      machine.run();
      digests.push_back(machine.state_digest());
      EXPECT_EQ(counter.count > 0, observed);
    }
    EXPECT_EQ(digests[0], digests[1]) << kernel;
  }
}

}  // namespace
}  // namespace tools::debugger
