#include "tools/text.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>

#include "emulator/input_error.h"
#include "emulator/store/utf8.h"
#include "tools/exit_status.h"
#include "tools/run/settings.h"
#include "tools/violation_listing.h"

namespace tools {
namespace {

using emulator::InputError;

TEST(Text, TerminalsGetNoControlCharacters) {
  EXPECT_EQ(for_terminal("a\x1b[2J\r\n\x7f"), R"(a\x1b[2J\x0d\x0a\x7f)");
  EXPECT_EQ(for_terminal("\u009b\x9b\u202e"), R"(\xc2\x9b\x9b\xe2\x80\xae)");
  EXPECT_EQ(for_terminal("caf\u00e9 \u20ac\u00a0"), "caf\u00e9 \u20ac\u00a0");
}

TEST(Text, JsonIsQuotedAndValid) {
  EXPECT_EQ(for_json("\"\\\n\u009b\u2028\xff"), R"("\"\\\u000a\u009b\u2028\\xff")");
}

TEST(Text, CsvHoldsNoFormula) {
  EXPECT_EQ(for_csv("=1+1"), "'=1+1");
  EXPECT_EQ(for_csv(" @SUM(A1)"), "' @SUM(A1)");
  EXPECT_EQ(for_csv("-a,\"b\""), R"("'-a,""b""")");
  EXPECT_EQ(for_csv("a;=1"), "\"a;=1\"");
  EXPECT_EQ(for_csv("poke+0x10"), "poke+0x10");
}

TEST(Text, XmlAndShellWordsAreEscaped) {
  EXPECT_EQ(for_xml("<a b=\"&\">\n\x01"), "&lt;a b=&quot;&amp;&quot;&gt;\n\\x01");
  EXPECT_EQ(for_shell("--log=a.db"), "--log=a.db");
  EXPECT_EQ(for_shell("it's $x"), R"('it'\''s $x')");
  EXPECT_EQ(for_shell(""), "''");
}

TEST(Text, AnyBytesComeOutAsValidText) {
  std::mt19937 random(1);
  for (int round = 0; round < 2000; ++round) {
    std::string bytes(random() % 12, '\0');
    for (char& byte : bytes) byte = static_cast<char>(random());
    for (const std::string& text : {for_terminal(bytes), for_json(bytes), for_csv(bytes)}) {
      ASSERT_EQ(emulator::store::as_utf8(text), text);
      ASSERT_TRUE(std::ranges::none_of(text, [](unsigned char c) { return c < ' '; }));
    }
  }
}

TEST(Text, SuggestsOnlyWhatIsClose) {
  const std::vector<std::string> choices = {"policies", "seed"};
  EXPECT_EQ(suggestion("Policy", choices), "did you mean 'policies'?");
  EXPECT_EQ(suggestion("banana", choices), "the choices are policies, seed");
}

TEST(Text, NumbersHaveCommas) {
  EXPECT_EQ(with_commas(999), "999");
  EXPECT_EQ(counted(1234567, "step"), "1,234,567 steps");
  EXPECT_EQ(counted(1, "step"), "1 step");
}

TEST(Listing, ALineLeavesOutWhatIsNotKnown) {
  emulator::store::LoggedViolation row = {
      .id = emulator::store::ViolationId{4},
      .violation = {.policy = "mmu", .rule = "r", .rip = cpu::Virtual(0x10)}};
  EXPECT_EQ(as_line(row), "violation 4: mmu r denied at 0x10");
  row.violation.symbol = "f+0x1";
  row.violation.process = "a\nb";
  row.violation.pid = 0;
  row.violation.count = 2;
  row.violation.detail = "why";
  EXPECT_EQ(as_line(row), R"(violation 4: mmu r denied at f+0x1 in a\x0ab (pid 0), 2 times: why)");
}

TEST(ExitStatus, FollowsFromTheKindOfError) {
  EXPECT_EQ(report_error(InputError("a")), ExitStatus::kBadInput);
  EXPECT_EQ(report_error(emulator::store::BadLog("b")), ExitStatus::kBadInput);
  EXPECT_EQ(report_error(Interrupted("c")), ExitStatus::kUnfinished);
  EXPECT_EQ(report_error(emulator::store::LogFailure("d")), ExitStatus::kEmulatorFailed);
  EXPECT_EQ(report_error(cpu::EnginesDiffer("e")), ExitStatus::kEmulatorFailed);
}

TEST(Settings, MemoryIsInMebibytesUnlessItSaysOtherwise) {
  for (const char* text : {"512", "512M", "512mb", "512 MiB", "0.5G"}) {
    EXPECT_EQ(parse_memory(text), 512U << 20U) << text;
  }
  for (const char* text : {"", "M", "1M", "17G", "-1G", "1T", "nan", "1,5G", "536870912"}) {
    EXPECT_THROW(parse_memory(text), InputError) << text;
  }
}

TEST(Settings, NumbersAreReadWholeOrNotAtAll) {
  EXPECT_EQ(parse_whole_number("010", 0, 99), 10U);
  EXPECT_EQ(parse_whole_number("0x10", 0, 99), 16U);
  for (const char* text : {"", "-1", "1x", "1.5", "0x", "18446744073709551616"}) {
    EXPECT_THROW(parse_whole_number(text, 0, UINT64_MAX), InputError) << text;
  }
  for (const char* text : {"0", "-1", "nan", "inf", "5m"}) {
    EXPECT_THROW(parse_timeout(text), InputError) << text;
  }
}

TEST(Settings, APolicyIsChosenOnceAndRemembersBeingNamed) {
  using Lists = std::vector<std::string>;
  EXPECT_EQ(parse_policies(Lists{"default"}), default_policies());
  EXPECT_EQ(names_of(parse_policies(Lists{"mmu, mmu", "mmu"})), "mmu");
  EXPECT_TRUE(parse_policies(Lists{"default", "mmu"}).at(0).named);
  EXPECT_EQ(names_of(parse_policies(Lists{"none"})), "none");
  for (const char* text : {"", "mmu,", "none,mmu", "nonsense"}) {
    EXPECT_THROW(parse_policies(Lists{text}), InputError) << text;
  }
}

}  // namespace
}  // namespace tools
