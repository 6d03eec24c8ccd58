#include "emulator/machine.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <array>
#include <random>
#include <thread>

#include "emulator/input/host_console.h"
#include "emulator/input/scripted_console.h"
#include "emulator/input_error.h"

namespace emulator {
namespace {

using Kind = Outcome::Kind;

// Several FIFOs' worth. The guest acts only on the last key.
const std::string kText = "ABCDEFGHIJKLMNOPQRSTUVWXYZ, 0123456789 ABCDEFGHIJKLMNOPQRSTUVWXYZ q";
// Keeps a broken machine from hanging the test.
constexpr std::chrono::seconds kTimeout{60};

MachineOptions options(unsigned cpus = 1, const char* kernel = "tests/emulator/ticking_echo.elf") {
  return {.kernel = kernel,
          .memory_bytes = 64U << 20,
          .processors = {.count = cpus, .engine = {.engine = cpu::Engine::kInterpreter}}};
}

struct Ending {
  std::optional<Outcome> outcome;
  cpu::Steps position;
  std::string digest;

  bool operator==(const Ending&) const = default;
  friend std::ostream& operator<<(std::ostream& out, const Ending& ending) {
    return out << describe(ending.outcome.value()) << " at " << ending.position << ", "
               << ending.digest;
  }
};

Ending finish(Machine& machine, RunOptions run) {
  run.timeout = run.timeout.value_or(kTimeout);
  machine.run(run);
  return {machine.outcome(), machine.position(), machine.state_digest()};
}

Ending run_fresh(const RunOptions& run, const MachineOptions& machine_options = options()) {
  Machine machine(machine_options);
  return finish(machine, run);
}

Ending type(const std::string& text, const MachineOptions& machine_options = options()) {
  ScriptedConsole console({{"", text}});
  return run_fresh({.console = &console}, machine_options);
}

// A person at a terminal, who types at moments that no run would repeat.
class Typist final : public Console {
 public:
  explicit Typist(std::string text) : text_(std::move(text)) {}

  void write(std::string_view /*output*/) override {}
  Input input(std::size_t /*wanted*/) override {
    return !text_.empty() && random_() % 4 == 0 ? Input::kReady : Input::kNotYet;
  }
  std::string read(std::size_t at_most) override {
    std::string typed = text_.substr(0, 1 + random_() % at_most);
    text_.erase(0, typed.size());
    return typed;
  }
  bool paced() const override { return true; }
  void wait(std::chrono::nanoseconds at_most) override {
    std::this_thread::sleep_for(std::min(at_most, std::chrono::nanoseconds(random_() % 300'000)));
  }

 private:
  std::string text_;
  std::mt19937 random_{1};
};

TEST(MachineTest, RefusesImpossibleOptions) {
  for (const auto change : std::initializer_list<void (*)(MachineOptions&)>{
           [](MachineOptions& bad) { bad.memory_bytes = 0; },
           [](MachineOptions& bad) { bad.memory_bytes += 1; },
           [](MachineOptions& bad) { bad.memory_bytes = 2 * kMaxMemory; },
           [](MachineOptions& bad) { bad.processors.count = 0; },
           [](MachineOptions& bad) { bad.processors.count = 9; },
           [](MachineOptions& bad) { bad.processors.model = "z80"; },
           [](MachineOptions& bad) { bad.kernel = "absent"; }}) {
    MachineOptions bad = options();
    change(bad);
    EXPECT_THROW(Machine{bad}, InputError);
  }
}

TEST(MachineTest, InputGivenBeforeTheGuestListensIsNotLost) {
  Machine machine(options());
  std::string output;
  machine.observe_output([&](std::string_view more) { output += more; });
  ScriptedConsole console({{"", kText}});
  EXPECT_EQ(finish(machine, {.console = &console}).outcome, Outcome{Kind::kPoweredOff});
  EXPECT_EQ(output, "ready\n" + kText);
}

TEST(MachineTest, TellsHowTheGuestEnded) {
  EXPECT_EQ(type("r").outcome, (Outcome{Kind::kReset, "port 0xcf9"}));
  EXPECT_EQ(type("h").outcome, (Outcome{Kind::kHalted, "with interrupts off"}));
  EXPECT_EQ(type("t").outcome, (Outcome{Kind::kHalted, "no timer or input is left to wake it"}));
  EXPECT_EQ(type("", options(1, "tests/bare-metal/triple_fault.elf")).outcome.value().kind,
            Kind::kTripleFault);
}

TEST(MachineTest, TheSeedDecidesTheRun) {
  MachineOptions seeded = options();
  seeded.set_seed(7);
  EXPECT_EQ(type(kText, seeded), type(kText, seeded));
  EXPECT_NE(type(kText, seeded).digest, type(kText).digest);
}

TEST(MachineTest, PausesStopsAndObserversChangeNothing) {
  const Ending straight = type(kText, options(2));
  Machine machine(options(2));
  ScriptedConsole console({{"", kText}});
  int observer_state = 0;
  machine.add_section("observer",
                      [&](cpu::StateVisitor& visitor) { visitor.field("state", observer_state); });
  machine.every(1000, [&] { EXPECT_EQ(machine.position(), ++observer_state * 1000U); });
  machine.observe_output([&](std::string_view output) {
    if (output == ",") {
      machine.request_stop("comma");
      machine.request_stop("too late");
    }
  });
  std::vector<Outcome> outcomes;
  while (outcomes.size() < 2) {
    const cpu::Steps pause = machine.position() + 37;
    if (const auto outcome = machine.run_until(pause, {.console = &console})) {
      outcomes.push_back(*outcome);
    } else {
      ASSERT_EQ(machine.position(), pause);
    }
  }
  EXPECT_EQ(outcomes[0], (Outcome{Kind::kStopRequested, "comma"}));
  EXPECT_EQ(finish(machine, {}), straight);
  EXPECT_EQ(static_cast<cpu::Steps>(observer_state), (straight.position - 1) / 1000);
}

TEST(MachineTest, ASlowPipeGivesTheSameRunAsAScript) {
  std::array<int, 2> input = {};
  std::array<int, 2> output = {};
  ASSERT_EQ(pipe(input.data()) | pipe(output.data()), 0);
  {
    const std::jthread writer([&] {
      for (const char key : kText) {
        std::this_thread::sleep_for(std::chrono::milliseconds(1));
        EXPECT_EQ(write(input[1], &key, 1), 1);
      }
      close(input[1]);
    });
    HostConsole console({input[0], output[1], kTimeout});
    const Ending piped = run_fresh({.console = &console});
    EXPECT_EQ(piped, type(kText));
  }
  for (const int descriptor : {input[0], output[0], output[1]}) {
    close(descriptor);
  }
}

TEST(MachineTest, APacedRunReplays) {
  for (const std::string& text : {kText, "t" + kText}) {
    Typist typist(text);
    MemoryJournal journal;
    const Ending recorded = run_fresh({.console = &typist, .record = &journal}, options(4));
    EXPECT_EQ(recorded.outcome, Outcome{Kind::kPoweredOff});
    MemoryJournal again;
    EXPECT_EQ(run_fresh({.record = &again, .replay = &journal}, options(4)), recorded);
    EXPECT_EQ(again.entries(), journal.entries());
  }
}

TEST(MachineTest, ATimeoutReplaysWhetherTheGuestSleepsOrSpins) {
  for (const MachineOptions& guest : {options(), options(1, "tests/bare-metal/spin.elf")}) {
    Typist typist("t");
    MemoryJournal journal;
    const Ending recorded = run_fresh(
        {.console = &typist, .record = &journal, .timeout = std::chrono::milliseconds(100)}, guest);
    EXPECT_EQ(recorded.outcome, (Outcome{Kind::kTimeout, "0.1 s"}));
    EXPECT_EQ(run_fresh({.replay = &journal}, guest), recorded);
  }
}

TEST(MachineTest, AJournalThatDoesNotFitIsNoticed) {
  ScriptedConsole console({{"", kText}});
  MemoryJournal journal;
  run_fresh({.console = &console, .record = &journal});
  for (const auto change : std::initializer_list<void (*)(JournalEntry&)>{
           [](JournalEntry& entry) { entry.position -= 1; },
           [](JournalEntry& entry) { entry.position += 1; },
           [](JournalEntry& entry) { entry.bytes += entry.bytes; },
           [](JournalEntry& entry) { entry.kind = JournalEntry::Kind::kStop; }}) {
    auto entries = journal.entries();
    change(entries.at(1));
    MemoryJournal changed(entries);
    EXPECT_THROW(run_fresh({.replay = &changed}), ReplayDiverged);
  }
}

TEST(MachineTest, SaveRestoreAndRunEqualsRunningStraight) {
  Typist typist(kText);
  MemoryJournal journal;
  const Ending straight = run_fresh({.console = &typist, .record = &journal}, options(2));
  for (const cpu::Steps before_end : {1, 100, 555, 1234}) {
    MemoryJournal input(journal.entries());
    std::vector<std::byte> saved;
    {
      Machine machine(options(2));
      ASSERT_FALSE(machine.run_until(straight.position - before_end, {.replay = &input}));
      saved = machine.save();
      MemoryJournal rest = input;
      MemoryJournal rest_again = input;
      EXPECT_EQ(finish(machine, {.replay = &rest}), straight);
      machine.load(saved);
      EXPECT_EQ(finish(machine, {.replay = &rest_again}), straight) << "in place";
    }
    Machine machine(options(2, "tests/bare-metal/spin.elf"));
    machine.load(saved);
    EXPECT_EQ(finish(machine, {.replay = &input}), straight) << "in another machine";
  }
}

TEST(MachineTest, StateFromAnotherKindOfMachineIsRefused) {
  const auto saved = Machine(options(2)).save();
  EXPECT_THROW(Machine(options(1)).load(saved), InputError);
}

}  // namespace
}  // namespace emulator
