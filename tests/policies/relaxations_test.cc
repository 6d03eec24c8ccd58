// What a policy file's settings do to mmu, on the miniature Linux.
#include <algorithm>
#include <string>
#include <utility>
#include <vector>

#include "monitors/inspection.h"
#include "tests/policies/mmu_fixture.h"

namespace policies {
namespace {

using monitors::Action;
using monitors::Relaxation;
using enum Relaxation::Kind;

class Relaxed : public FakeLinux {
 public:
  explicit Relaxed(std::vector<Relaxation> relaxations, monitors::MonitorOptions options = {},
                   const monitors::FakeLinuxOptions& kernel = {})
      : FakeLinux(with_mmu(std::move(relaxations), std::move(options)), kernel) {
    boot();
  }

  // Whether the instruction at `rip` gets to write there.
  bool writes(std::uint64_t offset, sva::Virtual rip = at(kFunction)) {
    hardware->cpu().rip = cpu::Virtual(rip.value());
    return store(at(offset), frame(offset));
  }

  std::vector<std::uint64_t> uses() {
    const monitors::Summary summary = monitor->finish();
    std::vector<std::uint64_t> counts;
    for (const auto& use : summary.policies.at(0).relaxations) {
      counts.push_back(use.count);
    }
    return counts;
  }

  std::string function_at(sva::Virtual address) const {
    const std::string name = monitor->inspection().name_of(address);
    return name.substr(0, name.find('+'));
  }
  std::string module_name() const { return monitor->inspection().modules().at(0).name; }

 private:
  static monitors::MonitorOptions with_mmu(std::vector<Relaxation> relaxations,
                                           monitors::MonitorOptions options) {
    options.policies = {find("mmu").value()};
    options.relaxations = {{"mmu", std::move(relaxations)}};
    return options;
  }
};

Relaxation exception(const std::string& symbol, const std::string& module = "") {
  return {.rule = "rodata-write", .kind = kException, .symbol = symbol, .module = module};
}

constexpr sva::Virtual kWork = FakeLinux::kModuleCode + 0x40;
constexpr sva::Virtual kSetup = FakeLinux::kModuleInit + 0x10;

TEST(Relaxations, EachRuleIsDeniedAuditedOrOff) {
  Relaxed guest({{"rodata-write", kAudit}, {"code-write", kOff}});
  EXPECT_TRUE(guest.writes(kReadOnly));
  EXPECT_TRUE(guest.writes(kHandler));
  EXPECT_TRUE(guest.writes(kHandler));
  EXPECT_FALSE(guest.writes(kSystemCalls));
  ASSERT_EQ(guest.sink.rows.size(), 2U);
  EXPECT_EQ(guest.sink.rows[0].action, Action::kAudited);
  EXPECT_EQ(guest.sink.rows[1].action, Action::kDenied);
  EXPECT_THAT(guest.uses(), ElementsAre(1, 2));
}

TEST(Relaxations, AKernelSymbolCoversOneFunctionAndOneRule) {
  const std::string function = Relaxed({}).function_at(FakeLinux::at(kFunction));
  Relaxed guest({exception(function + "+0x9"), exception(function)}, {.stop_on_violation = true});
  EXPECT_TRUE(guest.writes(kReadOnly, FakeLinux::at(kFunction + 9)));
  EXPECT_TRUE(guest.writes(kReadOnly, FakeLinux::at(kFunction + 11)));
  EXPECT_TRUE(guest.writes(kReadOnly));
  EXPECT_THAT(guest.sink.rows, IsEmpty());
  EXPECT_EQ(guest.monitor->finish().stop_cause, monitors::StopCause::kNone);

  EXPECT_FALSE(guest.writes(kReadOnly, FakeLinux::at(kLoader)));
  EXPECT_FALSE(guest.writes(kHandler));
  EXPECT_THAT(guest.uses(), ElementsAre(1, 2));
}

TEST(Relaxations, AModulesSymbolCountsOnlyWithItsModule) {
  const std::string module = Relaxed({}).module_name();
  Relaxed alone({exception("work"), exception("work", "other")});
  EXPECT_FALSE(alone.writes(kReadOnly, kWork));
  EXPECT_THAT(alone.monitor->finish().warnings, ElementsAre(HasSubstr("names work, which")));

  Relaxed both({exception("work", module + ".ko")});
  EXPECT_TRUE(both.writes(kReadOnly, kWork));
  EXPECT_FALSE(both.writes(kReadOnly, kSetup));
}

TEST(Relaxations, AModuleKeepsTheNameThatItWasLoadedUnder) {
  const std::string module = Relaxed({}).module_name();
  const std::string forged = "X" + module.substr(1);
  Relaxed guest({exception("", forged), exception("", module)});
  for (std::uint64_t at = kModule; guest.module_name() != forged; ++at) {
    ASSERT_LT(at, kModuleKallsyms);
    char letter = 0;
    guest.hardware->read(FakeLinux::frame(at), std::as_writable_bytes(std::span(&letter, 1)));
    if (letter == module[0]) {
      guest.store_bytes(FakeLinux::frame(at), {'X'});
    }
  }
  EXPECT_TRUE(guest.writes(kReadOnly, kWork));
  EXPECT_FALSE(guest.writes(kReadOnly));
  EXPECT_FALSE(guest.writes(kReadOnly, FakeLinux::kModuleCode + sva::kPageSize));  // its data
  EXPECT_THAT(guest.uses(), ElementsAre(0, 1));
}

TEST(Relaxations, AnObserverChangesWhatIsReportedAndNotWhatIsDenied) {
  Relaxed guest({{"code-write", kOff}},
                {.observers_relaxations = {{"mmu", {{"rodata-write", kOff}}}}});
  EXPECT_FALSE(guest.writes(kReadOnly));
  EXPECT_TRUE(guest.writes(kHandler));
  ASSERT_EQ(guest.sink.rows.size(), 1U);
  EXPECT_EQ(guest.sink.rows[0].rule, "code-write");
  EXPECT_EQ(guest.sink.rows[0].action, Action::kAudited);
}

TEST(Relaxations, ARuleThatIsOffNeedNotArm) {
  Relaxed guest({{"code-write", kOff}, {"remap", kAudit}}, {}, {.without_symbol = "__text_poke"});
  const auto unarmed = guest.monitor->finish().policies.at(0).unarmed_rules;
  EXPECT_EQ(std::ranges::count(unarmed, "code-write", &monitors::UnarmedRule::rule), 0);
  EXPECT_EQ(std::ranges::count(unarmed, "remap", &monitors::UnarmedRule::rule), 1);
}

}  // namespace
}  // namespace policies
