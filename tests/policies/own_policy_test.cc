// Users' own policies on the demo guest. It boots once, and each test starts from a snapshot.
#include <gmock/gmock.h>

#include <atomic>
#include <fstream>
#include <iterator>
#include <string>

#include "emulator/input/scripted_console.h"
#include "emulator/machine.h"
#include "monitors/monitor.h"
#include "policies/registry.h"
#include "tests/monitors/recording_sink.h"

sva::PolicyDefinition guard_hostname();
sva::PolicyDefinition hash_returns();

namespace policies {
namespace {

using Kind = emulator::Outcome::Kind;
using testing::HasSubstr;

emulator::MachineOptions demo_guest(const cpu::EngineOptions& engine) {
  emulator::MachineOptions options = {.kernel = "guest-images/demo/vmlinuz",
                                      .initrd = "guest-images/demo/initrd",
                                      .command_line = "console=ttyS0 quiet",
                                      .memory_bytes = 256 << 20,
                                      .processors = {.engine = engine}};
  options.set_seed(1);
  return options;
}

monitors::MonitorOptions own_policies() {
  static const std::string bitcode = [] {
    std::ifstream file("tests/policies/hash_returns.bc", std::ios::binary);
    return std::string(std::istreambuf_iterator<char>(file), {});
  }();
  return {.policies = {guard_hostname(), hash_returns(), find("mmu").value()},
          .probe_bitcode = std::as_bytes(std::span(bitcode))};
}

struct Guest {
  explicit Guest(const cpu::EngineOptions& engine = {}) : machine(demo_guest(engine)) {
    machine.add_section("monitors", [this](cpu::StateVisitor& visitor) { monitor.visit(visitor); });
    machine.observe_output([this](std::string_view text) {
      output += text;
      if (output.ends_with("step 42")) {
        machine.request_stop("the step is done");
      }
    });
  }

  // Types at the next prompt, and stops the machine when the commands are done.
  void run(const std::string& commands) {
    emulator::ScriptedConsole console({{"guest# ", commands + "; echo step $((6 * 7))\n"}});
    const auto outcome = machine.run({.console = &console, .timeout = std::chrono::minutes(10)});
    EXPECT_EQ(outcome.kind, Kind::kStopRequested) << output;
  }

  emulator::Machine machine;
  monitors::RecordingSink sink;
  monitors::Monitor monitor{machine, own_policies(), sink};
  std::string output;
};

class OwnPolicy : public testing::Test {
 protected:
  static void SetUpTestSuite() {
    Guest guest;
    guest.run("hostname first");
    EXPECT_EQ(guest.sink.armings.size(), 3U);
    EXPECT_EQ(guest.monitor.finish().violations, 0U);
    booted = guest.machine.save();
  }

  static inline std::vector<std::byte> booted;
};

TEST_F(OwnPolicy, KeepsItsStateThroughASnapshot) {
  Guest guest;
  guest.machine.load(booted);
  guest.run("hostname second; echo name: $(hostname); insmod /modules/patch_syscall.ko");

  EXPECT_THAT(guest.output, HasSubstr("name: first"));
  ASSERT_GE(guest.sink.rows.size(), 2U);
  EXPECT_EQ(guest.sink.rows.front().policy, "guard-hostname");
  EXPECT_EQ(guest.sink.rows.front().rule, "renamed");
  EXPECT_EQ(guest.sink.rows.front().process, "hostname");
  EXPECT_EQ(guest.sink.rows.back().rule, "code-write");
  EXPECT_THAT(guest.sink.rows.back().symbol, HasSubstr("[patch_syscall]"));
}

TEST_F(OwnPolicy, IsInlinedAndSeesWhatTheInterpreterShowsIt) {
  const auto state_after_work = [](const cpu::EngineOptions& engine) {
    Guest guest(engine);
    guest.machine.load(booted);
    guest.run("dd if=/dev/zero of=/dev/null bs=1 count=30000");
    return guest.machine.save();
  };
  std::atomic<bool> inlined = false;
  const auto look_for_probe = [&inlined](cpu::Virtual /*head*/, std::string& ir) {
    if (ir.find("1234567890123456789") != std::string::npos) {
      inlined = true;
    }
  };

  const auto compiled = state_after_work(
      {.tiers = cpu::Tiers::kRegions, .wait_for_compiler = true, .inspect_ir = look_for_probe});
  EXPECT_TRUE(inlined);
  EXPECT_TRUE(compiled == state_after_work({.engine = cpu::Engine::kInterpreter}));
  EXPECT_TRUE(compiled == state_after_work({.wait_for_compiler = true}));
}

}  // namespace
}  // namespace policies
