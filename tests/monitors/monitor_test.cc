// The monitor and the Linux adapter, as a policy sees them.
#include <gmock/gmock.h>

#include <numeric>

#include "monitors/violation_table.h"
#include "tests/monitors/fake_linux.h"
#include "tests/monitors/kernel_tables.h"

namespace monitors {
namespace {

using enum FakeLinux::Offset;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;
using testing::Pair;

constexpr auto at = FakeLinux::at;
constexpr auto frame = FakeLinux::frame;

using Script = std::function<void(sva::Context&)>;

sva::PolicyDefinition scripted(std::string name, const Script& script) {
  struct Scripted final : sva::Policy {
    explicit Scripted(Script steps) : on_arm(std::move(steps)) {}
    void arm(sva::Context& context) override { on_arm(context); }
    Script on_arm;
  };
  return {std::move(name), "", [script] { return std::make_unique<Scripted>(script); }};
}

// A guest whose one policy hands its context to the test.
struct Guest : FakeLinux {
  explicit Guest(const FakeLinuxOptions& options = {})
      : FakeLinux(
            {.policies = {scripted("test", [this](sva::Context& given) { context = &given; })}},
            options) {}

  const sva::Guest& facts() const { return context->guest(); }
  std::string why_not_armed() { return monitor->finish().policies.at(0).why_not_armed; }
  void report(std::string_view rule, std::uint64_t instruction, std::uint64_t page) {
    hardware->execute(at(instruction));
    EXPECT_FALSE(context->report({.rule = rule, .physical = sva::Physical(page << 12)}).allows());
  }

  sva::Context* context = nullptr;
};

// Lets the handler run twice, and then faults it.
struct Quota final : sva::Policy {
  void arm(sva::Context& given) override {
    context = &given;
    given.probe<&Quota::on_call>({.address = given.guest().symbol("handler")}, *this);
  }
  sva::Verdict on_call(const sva::Instruction& /*call*/) {
    return ++calls <= 2 ? sva::Verdict::allow()
                        : context->report({.rule = "quota", .denial = sva::Denial::kFault});
  }
  void visit(sva::StateVisitor& visitor) override { visitor.field("calls", calls); }

  sva::Context* context = nullptr;
  unsigned calls = 0;
};
const sva::PolicyDefinition kQuota = {"quota", "", [] { return std::make_unique<Quota>(); }};

TEST(Monitor, ArmsWhenBootEnds) {
  Guest guest;
  EXPECT_THAT(guest.why_not_armed(), HasSubstr("no 64-bit kernel"));
  guest.set_system_call_entry();
  guest.set_system_state(2);
  EXPECT_THAT(guest.why_not_armed(), HasSubstr("finished booting"));
  EXPECT_THAT(guest.sink.armings, IsEmpty());

  guest.hardware->steps = 1234;
  guest.set_system_state(3);
  guest.set_system_state(0);
  guest.boot();
  EXPECT_THAT(guest.sink.armings, ElementsAre(Pair("test", 1234)));
  EXPECT_EQ(guest.monitor->finish().policies.at(0).armed_at, 1234U);
}

TEST(Monitor, SaysWhatTheGuestLacks) {
  for (const auto& [symbol, why] : {std::pair{"entry_SYSCALL_64", "not Linux, FreeBSD or Xen"},
                                    {"system_state", "CONFIG_KALLSYMS_ALL"}}) {
    Guest guest({.without_symbol = symbol});
    guest.boot();
    EXPECT_THAT(guest.why_not_armed(), HasSubstr(why));
    EXPECT_THAT(guest.sink.armings, IsEmpty());
    EXPECT_FALSE(guest.hardware->stop_reason);
  }
}

TEST(Monitor, SearchesAgainAfterAWrongEntryButNotForEver) {
  for (const unsigned wrong : {1, 100}) {
    Guest guest;
    for (unsigned i = 0; i < wrong; ++i) {
      guest.set_system_call_entry(at(kEntry + 1));
    }
    guest.boot();
    EXPECT_EQ(guest.context != nullptr, wrong == 1);
  }
}

TEST(Monitor, APolicyThatCannotArmLeavesNothingBehind) {
  const auto refuse = [](sva::Context& context) {
    context.watch({frame(kStack), 8}, sva::Access::kWrite,
                  [&context](const sva::MemoryAccess&) { return context.report({.rule = "x"}); });
    throw sva::CannotArm("it is shy");
  };
  FakeLinux guest({.policies = {scripted("shy", refuse), kQuota}});
  guest.boot();

  const Summary summary = guest.monitor->finish();
  EXPECT_FALSE(summary.policies.at(0).armed_at);
  EXPECT_EQ(summary.policies.at(0).why_not_armed, "it is shy");
  EXPECT_TRUE(summary.policies.at(1).armed_at);
  EXPECT_TRUE(guest.store(at(kStack), frame(kStack)));
}

TEST(Monitor, WatchesBytesAndHidesDeniedReads) {
  Guest guest;
  guest.boot();
  guest.hardware->poke(frame(kStack), std::array<std::uint32_t, 3>{1, 2, 3});
  guest.context->watch({frame(kStack + 4), 4}, sva::Access::kRead, [&](const sva::MemoryAccess&) {
    return guest.context->report({.rule = "secret"});
  });
  const auto load = [&](std::uint64_t offset) {
    std::uint32_t value = 99;
    guest.hardware->memory().read({}, cpu::Physical(frame(kStack + offset).value()),
                                  std::as_writable_bytes(std::span(&value, 1)));
    return value;
  };
  EXPECT_THAT((std::array{load(0), load(1), load(4), load(7), load(8)}),
              ElementsAre(1, 0, 0, 0, 3));
  EXPECT_EQ(guest.facts().read<std::uint32_t>(at(kStack + 4)), 2U);
  EXPECT_EQ(guest.monitor->finish().violations, 3U);
}

TEST(Monitor, NamesSymbolsModulesAndProcessesInBothLayouts) {
  for (const bool like_6_12 : {false, true}) {
    Guest guest({.like_6_12 = like_6_12});
    guest.boot();
    ASSERT_NE(guest.context, nullptr) << guest.why_not_armed();
    const sva::Guest& facts = guest.facts();
    EXPECT_EQ(facts.name_of(at(kHandler + 0x12)), "handler+0x12");
    EXPECT_EQ(facts.name_of(FakeLinux::kModuleCode + 0x52), "work+0x12 [driver]");
    EXPECT_EQ(facts.name_of(FakeLinux::kModuleInit + 0x10), "setup+0x0 [driver]");
    EXPECT_EQ(facts.name_of(FakeLinux::kModuleInit), "[driver]");
    EXPECT_EQ(facts.name_of(at(kEnd)), "");
    EXPECT_EQ(facts.name_of(sva::Virtual(0x40'0000)), "");
    EXPECT_EQ(facts.field_offset("task_struct", "tgid"), 16U);
    EXPECT_EQ(facts.current_process().value().name, "insmod");

    // In user mode, under a root without the kernel, and with a misleading GS.
    cpu::Registers& cpu = guest.hardware->cpu();
    cpu.privilege_level = 3;
    cpu.cr3 = guest.hardware->new_table().value();
    cpu.kernel_gs_base = std::exchange(cpu.gs_base, cpu::Virtual(at(kStack).value()));
    EXPECT_EQ(facts.current_process().value().pid, FakeLinux::kPid);
  }
}

TEST(Monitor, KeepsWhatItLearntAtBoot) {
  Guest guest;
  guest.boot();
  guest.hardware->poke(frame(kKallsyms), std::array<char, kReadOnlyEnd - kKallsyms>{});
  EXPECT_EQ(guest.facts().symbol("handler"), at(kHandler));
  EXPECT_EQ(guest.facts().field_offset("task_struct", "comm"), 32U);
}

TEST(Monitor, EndsOnACyclicModuleList) {
  Guest guest;
  guest.boot();
  guest.hardware->poke(frame(kModule + 8), at(kModule + 8));
  EXPECT_EQ(guest.facts().name_of(FakeLinux::kModuleCode - 1), "");
}

TEST(Monitor, NamesStayBoundedUnderMutatedStructures) {
  Guest guest;
  guest.boot();
  const auto original =
      guest.hardware->peek<std::array<std::byte, kNamingEnd - kPerCpu>>(frame(kPerCpu));
  std::mt19937_64 random(3);
  unsigned changed = 0;
  for (unsigned round = 0; round < 5000; ++round) {
    auto bytes = original;
    mutate(bytes, random);
    guest.hardware->poke(frame(kPerCpu), bytes);
    const std::string name = guest.facts().name_of(FakeLinux::kModuleCode + 0x40);
    changed += name != "work+0x0 [driver]" ? 1 : 0;
    ASSERT_LT(name.size(), 256U);
    ASSERT_LE(guest.facts().current_process().value_or(sva::Process()).name.size(), 16U);
  }
  EXPECT_GT(changed, 0U);
}

TEST(Monitor, ArmsOrSaysWhyNotUnderMutatedTables) {
  std::mt19937_64 random(4);
  unsigned named = 0;
  constexpr unsigned kRounds = 300;
  for (unsigned round = 0; round < kRounds; ++round) {
    Guest guest({.like_6_12 = round % 2 == 0});
    auto bytes = guest.hardware->peek<std::array<std::byte, 1024>>(frame(kBtf));
    mutate(bytes, random);
    guest.hardware->poke(frame(kBtf), bytes);
    guest.boot();
    ASSERT_EQ(guest.context != nullptr, guest.why_not_armed().empty());
    if (guest.context != nullptr) {
      guest.report("rule", kEnd, 0);
      named += guest.sink.rows.at(0).process == "insmod" ? 1 : 0;
    }
  }
  EXPECT_GT(named, 0U);
  EXPECT_LT(named, kRounds);
}

TEST(Monitor, ProbesDenyUnlessAuditing) {
  for (const bool audit : {false, true}) {
    FakeLinux guest({.policies = {kQuota}, .audit = audit, .stop_on_violation = true});
    guest.boot();
    EXPECT_EQ(guest.hardware->execute(at(kHandler)), cpu::Verdict::kAllow);
    EXPECT_EQ(guest.hardware->execute(at(kHandler)), cpu::Verdict::kAllow);
    EXPECT_FALSE(guest.hardware->stop_reason);
    EXPECT_EQ(guest.hardware->execute(at(kHandler)),
              audit ? cpu::Verdict::kAllow : cpu::Verdict::kFault);
    EXPECT_EQ(guest.sink.rows.at(0).action, audit ? Action::kAudited : Action::kDenied);
    EXPECT_TRUE(guest.hardware->stop_reason);
    EXPECT_EQ(guest.monitor->finish().stop_cause, StopCause::kViolation);
  }
}

TEST(Monitor, StopsAfterAPanicHasBeenPrintedEvenWithoutBtf) {
  FakeLinux guest({}, {.without_symbol = "__start_BTF"});
  guest.set_system_call_entry();
  guest.hardware->poke(frame(kStack), at(kHandler));
  guest.hardware->execute(at(kHandler));
  guest.hardware->execute(at(kPanicFlush));
  EXPECT_FALSE(guest.hardware->stop_reason);
  guest.load_monitor(guest.save_monitor());
  guest.hardware->execute(at(kHandler));
  EXPECT_TRUE(guest.hardware->stop_reason);
  EXPECT_EQ(guest.monitor->finish().stop_cause, StopCause::kKernelPanic);
}

TEST(Monitor, SnapshotsCarryTheKernelAndPolicyState) {
  FakeLinux first({.policies = {kQuota}});
  const auto at_power_on = first.save_monitor();
  first.set_system_call_entry();
  const auto while_booting = first.save_monitor();
  first.set_system_state(3);
  first.hardware->execute(at(kHandler));
  const auto after_one_call = first.save_monitor();

  // Its own tables would not do, so all that it knows comes from the snapshot.
  FakeLinux second({.policies = {kQuota}}, {.without_symbol = "entry_SYSCALL_64"});
  for (const bool booted : {true, false}) {
    second.load_monitor(booted ? after_one_call : while_booting);
    if (!booted) {
      second.set_system_state(3);
      second.hardware->execute(at(kHandler));
    }
    EXPECT_EQ(second.hardware->execute(at(kHandler)), cpu::Verdict::kAllow);
    EXPECT_EQ(second.hardware->execute(at(kHandler)), cpu::Verdict::kFault);
  }
  EXPECT_EQ(second.sink.armings, first.sink.armings);
  second.load_monitor(at_power_on);
  EXPECT_EQ(second.hardware->execute(at(kHandler)), cpu::Verdict::kAllow);
  EXPECT_FALSE(second.monitor->finish().policies.at(0).armed_at);
}

TEST(Violations, GuestTextIsMadePrintableAndBounded) {
  Guest guest;
  guest.boot();
  guest.hardware->poke(frame(kTask + 32), "\x1b[2J\n\\\xff");
  EXPECT_FALSE(guest.context->report({.rule = "r", .detail = std::string(5000, 'x')}).allows());
  EXPECT_EQ(guest.sink.rows.at(0).process, R"(\x1b[2J\x0a\x5c\xff)");
  EXPECT_EQ(guest.sink.rows.at(0).detail, std::string(1024, 'x') + "...");
}

TEST(Violations, RepeatsFoldIntoACount) {
  Guest guest;
  guest.boot();
  for (unsigned i = 0; i < 1000; ++i) {
    guest.report("rule", kHandler, 1);
  }
  guest.hardware->poke(frame(kTask + 16), FakeLinux::kPid + 1);
  guest.report("rule", kHandler, 1);
  EXPECT_THAT(guest.sink.counts, ElementsAre(512, 1));
  EXPECT_EQ(guest.monitor->finish().violations, 1001U);
  EXPECT_THAT(guest.sink.counts, ElementsAre(1000, 1));
  EXPECT_EQ(guest.sink.recounts, 10U);
}

TEST(Violations, AFloodIsBoundedForEachInstructionAndRule) {
  Guest guest;
  guest.boot();
  for (unsigned page = 0; page < 5000; ++page) {
    guest.report("flood", kHandler, page);
  }
  EXPECT_EQ(guest.sink.rows.size(), ViolationTable::kRowsPerInstruction + 1);
  guest.report("flood", kEntry, 0);
  EXPECT_EQ(guest.sink.rows.back().symbol, "entry_SYSCALL_64+0x0");

  for (unsigned instruction = 0; instruction < 5000; ++instruction) {
    guest.report("flood", instruction, 0);
  }
  EXPECT_EQ(guest.sink.rows.size(), ViolationTable::kRowsPerRule + 1);
  EXPECT_THAT(guest.sink.rows.back().detail, HasSubstr("the rule's further violations"));
  guest.report("other", 0, 0);
  EXPECT_EQ(guest.sink.rows.back().rule, "other");

  guest.monitor->finish();
  EXPECT_EQ(std::reduce(guest.sink.counts.begin(), guest.sink.counts.end()), 10'002U);
}

}  // namespace
}  // namespace monitors
