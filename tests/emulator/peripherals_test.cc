// The screen, the keyboard and the virtio cards in a whole machine, with the guests in guest/.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <fstream>
#include <memory>
#include <string>

#include "emulator/input/scripted_console.h"
#include "emulator/input_error.h"
#include "emulator/machine.h"
#include "tests/emulator/loopback_socket.h"

namespace emulator {
namespace {

using testing::EndsWith;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr std::chrono::seconds kTimeout{60};

struct Session {
  Outcome outcome;
  std::string output;
  cpu::Steps position = 0;
  std::string digest;

  bool operator==(const Session&) const = default;
};

Session finish(Machine& machine, RunOptions run, const std::string& earlier_output = "") {
  const auto output = std::make_shared<std::string>(earlier_output);
  machine.observe_output([output](std::string_view more) { *output += more; });
  run.timeout = kTimeout;
  const Outcome outcome = machine.run(run);
  return {outcome, *output, machine.position(), machine.state_digest()};
}

struct PeripheralsTest : testing::Test {
  Session type(const std::string& keys) {
    Machine machine(options);
    ScriptedConsole console({{">", keys}});
    journal = {};
    return finish(machine, {.console = &console, .record = &journal});
  }

  // In two machines, with a saved state between them.
  Session replay_through(cpu::Steps pause) const {
    MemoryJournal input(journal.entries());
    std::string output;
    Bytes saved;
    {
      Machine machine(options);
      machine.observe_output([&](std::string_view more) { output += more; });
      EXPECT_FALSE(machine.run_until(pause, {.replay = &input}));
      saved = machine.save();
    }
    Machine machine(options);
    machine.load(saved);
    return finish(machine, {.replay = &input}, output);
  }

  void expect_replays(const Session& straight) {
    std::uint64_t fifth = 0;
    for (const cpu::Engine engine : {cpu::Engine::kInterpreter, cpu::Engine::kJit,
                                     cpu::Engine::kLockstep, cpu::Engine::kInterpreter}) {
      options.processors.engine.engine = engine;
      ++fifth;
      EXPECT_TRUE(replay_through(fifth == 1 ? 30'000 : straight.position * fifth / 5) == straight)
          << fifth;
    }
  }

  MachineOptions options = {.kernel = "tests/emulator/peripherals.elf", .memory_bytes = 64U << 20};
  MemoryJournal journal;
};

TEST_F(PeripheralsTest, AGuestOnTheScreenIsReadAndTypedTo) {
  const Session session = type("é\033[Ar\033");
  std::string lines;
  for (int line = 0; line < 100; ++line) lines += std::to_string(line) + "\r\n";
  EXPECT_EQ(session.outcome, Outcome{Outcome::Kind::kPoweredOff});
  EXPECT_THAT(session.output, testing::MatchesRegex(lines + ">[0-9.]+"));
  expect_replays(session);
}

TEST_F(PeripheralsTest, TheSeedDecidesTheRandomBytes) {
  const std::string first = type("r\033").output;
  EXPECT_EQ(type("r\033").output, first);
  options.set_seed(2);
  EXPECT_NE(type("r\033").output, first);
}

TEST_F(PeripheralsTest, ANetworkReplaysWithoutItsSockets) {
  const std::uint16_t port = free_port();
  options.net = {.forwards = {{.host = port, .guest = 22}}};
  Session session;
  {
    Machine machine(options);
    machine.open_network();
    EXPECT_EQ(LoopbackSocket().listen_on(port, INADDR_LOOPBACK + 1), port)
        << "it binds one address";
    const LoopbackSocket client;
    ASSERT_TRUE(client.connect_to(port));
    ScriptedConsole console({{">", "n"}, {"15", "\033"}});
    session = finish(machine, {.console = &console, .record = &journal});
  }
  EXPECT_THAT(session.output, EndsWith(">10.0.2.15"));

  const LoopbackSocket rival;
  options.net->forwards.front().host = rival.listen_on(0);
  expect_replays(session);
  EXPECT_THAT([&] { Machine(options).open_network(); },
              ThrowsMessage<InputError>(HasSubstr("of 127.0.0.1: Address already in use")));
}

TEST_F(PeripheralsTest, ANetworkPacesIdleTime) {
  options.kernel = "tests/emulator/ticking_echo.elf";
  options.net.emplace();
  Machine machine(options);
  const auto start = std::chrono::steady_clock::now();
  machine.run({.timeout = std::chrono::milliseconds(100)});
  const cpu::Time idle = machine.now() - cpu::Time(machine.position());
  EXPECT_LE(idle, std::chrono::steady_clock::now() - start);
}

TEST_F(PeripheralsTest, ASavedGuestGoesOnWithAnotherShare) {
  options.share = std::make_shared<Bytes>(2048, std::byte{1});
  const Bytes saved = Machine(options).save();
  options.share = std::make_shared<Bytes>(4096, std::byte{2});
  EXPECT_NO_THROW(Machine(options).load(saved));
  options.share = nullptr;
  EXPECT_THROW(Machine(options).load(saved), InputError);
}

TEST_F(PeripheralsTest, MemoryIsTakenFromTheHostOnlyAsItIsTouched) {
  const auto resident = [] {
    std::uint64_t pages = 0;
    std::ifstream("/proc/self/statm") >> pages >> pages;
    return pages * cpu::kPageSize;
  };
  options.memory_bytes = kMaxMemory;
  options.processors.count = cpu::kMaxCpus;
  const std::uint64_t before = resident();
  Machine machine(options);
  ScriptedConsole console({{">", "\033"}});
  EXPECT_EQ(finish(machine, {.console = &console}).outcome, Outcome{Outcome::Kind::kPoweredOff});
  EXPECT_LT(resident(), before + (256U << 20));
}

// As a replay of nothing, so that no frame leaves the machine.
TEST_F(PeripheralsTest, AStormOverAllDevicesEndsAlikeOnEachEngineAndThroughASavedState) {
  options.kernel = "tests/emulator/storm.elf";
  options.disks = {"tests/emulator/boot_disk.img"};
  options.share = std::make_shared<Bytes>(2048, std::byte{1});
  options.net.emplace();
  for (std::uint64_t seed = 1; seed <= 2; ++seed) {
    options.set_seed(seed);
    Session straight;
    {
      Machine machine(options);
      straight = finish(machine, {.replay = &journal});
    }
    EXPECT_EQ(straight.outcome, Outcome{Outcome::Kind::kPoweredOff}) << describe(straight.outcome);
    EXPECT_GT(straight.position, 2'000'000U) << "it went all the way";
    expect_replays(straight);
  }
}

}  // namespace
}  // namespace emulator
