// No policy arms on a bare-metal kernel, so these tests put the rows into the log themselves.
#include <fmt/core.h>

#include <algorithm>

#include "tests/tools/debugger/debugger_fixture.h"

namespace tools {
namespace {

class Explain : public DebuggerTest {
 protected:
  void record(const std::string& options = "") {
    expect_status(0, "sva-emu " + use_kernel("debuggee") + options);
  }

  // At the first time that the instruction runs. `target` is an expression for GDB.
  void add_violation(const std::string& instruction, const std::string& target) {
    const Result seen =
        debug("replay sva-emu.db", {"monitor violations off", "break *$" + instruction, "continue",
                                    "monitor position", "print/x " + target});
    std::string position = capture(seen.out, "instruction ([0-9,]+) of");
    std::erase(position, ',');
    add_row(position, address(instruction), capture(seen.out, "\\$1 = (\\w+)"));
  }

  void add_row(const std::string& position, const std::string& rip, const std::string& target) {
    sql(fmt::format(
        "INSERT INTO violations(run_id, instruction, cpu, policy, rule, action, count, "
        "rip, address) VALUES (1, {}, 0, 'mmu', 'code-write', 'audited', 1, '{}', '{}')",
        position, rip, target));
  }

  std::string explain(const std::string& arguments) const {
    return expect_status(0, "sva-emu explain sva-emu.db " + arguments).out;
  }
};

TEST_F(Explain, FindsThePageTableEntryThatAllowedAWrite) {
  record();
  add_violation("write_window", "$rdi");
  expect_in_order(explain("1"), {"violation 1: mmu code-write audited",
                                 "Rule code-write",
                                 "invlpg",
                                 "> " + address("write_window"),
                                 "mov qword ptr [rdi], 7",
                                 "Backtrace",
                                 "PML4E",
                                 "PDPTE",
                                 "PDE",
                                 "PTE",
                                 "writable",
                                 "What made it possible",
                                 "The PTE at",
                                 "(2 earlier)",
                                 "from",
                                 "read-only",
                                 "to",
                                 "writable",
                                 "> " + address("write_by_entry"),
                                 "sva-emu replay sva-emu.db --to-violation 1"});
}

TEST_F(Explain, FindsTheInstructionThatClearedWriteProtection) {
  record();
  add_violation("write_protected", "$rdi");
  expect_in_order(explain("1"), {"read-only", "CR0.WP was cleared", "(2 earlier)", "80010033",
                                 "80000033", "> " + address("clear_protection"), "mov cr0, rax"});
}

TEST_F(Explain, FindsWhoWroteAPointerOrAReturnAddress) {
  record();
  add_violation("call_register", "$rax");
  add_violation("handle", "*(long*)$rsp");
  add_violation("shared_return", "$rax");
  expect_in_order(explain("3"), {"The pointer at " + address("handler")});
  expect_in_order(explain("1"), {"The pointer at " + address("handler"), "(2 earlier)",
                                 "> " + address("call_handler")});
  expect_in_order(explain("2"),
                  {"The return address at", "(1 earlier)", "> " + address("call_register")});
}

TEST_F(Explain, TellsAFetchFromAnAccessAndFromAMereValue) {
  record();
  add_violation("handle", "$pc");
  add_violation("clear_protection", "$rdi");
  expect_in_order(explain("1"), {"The PDE at", "The instruction at " + address("handle"),
                                 "The pointer at " + address("handler")});
  EXPECT_FALSE(contains(explain("2"), "What made it possible"));
}

TEST_F(Explain, GdbStopsAtAViolationFromEitherSide) {
  record();
  add_violation("write_window", "$rdi");
  const std::string there = "print $pc == $write_window";
  expect_in_order(debug("replay sva-emu.db", {"continue", there, "continue", "reverse-continue",
                                              there, "monitor goto start", "continue",
                                              "monitor goto violation 1", "continue", there})
                      .out,
                  {"violation 1: mmu", "$1 = 1", "No more reverse-execution history",
                   "violation 1: mmu", "$2 = 1", "violation 1: mmu", "$3 = 1"});
  EXPECT_CONTAINS(debug("replay sva-emu.db --to-violation 1", {there}).out, "$1 = 1");
}

TEST_F(Explain, SaysWhoLastWroteAnyAddress) {
  record();
  const std::string last = explain("--address " + address("counter"));
  expect_in_order(
      last, {"holds", "0000000000000005", "large", "Last write", "0000000000000004",
             "0000000000000005", "> " + address("store_counter"), "#1", address("after_counting")});
  std::string position = capture(last, "last written at instruction ([0-9,]+)");
  std::erase(position, ',');
  expect_in_order(
      explain(fmt::format("--physical {} --size 1 --at {}", address("counter"), position)),
      {"holds  04", "(4 earlier)", "from  03", "to    04"});
  EXPECT_CONTAINS(explain("--address " + address("untouched")), "was not written");
  EXPECT_CONTAINS(explain("--address 0x7000000000"), "It is not mapped.");
}

TEST_F(Explain, TakesNamesAndLinesFromASymbolFile) {
  record();
  const std::string symbols = " --symbols kernels/debuggee.symbols";
  expect_in_order(explain("--address window" + symbols),
                  {"Memory at window+0x0", "holds  0000010000200000\n", "Last write",
                   "> _Z9test_mainv+0x", "trivial/debuggee.cc:"});
  expect_in_order(explain("--address counter+4" + symbols),
                  {"#0", "store_counter+0x0", "#1", "after_counting+0x0"});
  EXPECT_CONTAINS(debug("replay sva-emu.db" + symbols, {"break *load_counter", "continue"}).out,
                  " in load_counter ()");
  add_row("5", "0x1", "0x2");
  expect_refusal("sva-emu explain sva-emu.db 1 --symbols absent", "absent");
}

TEST_F(Explain, NamesWhatIsWrongWithAQuestion) {
  record();
  for (const auto& [arguments, cause] :
       {std::pair("sva-emu.db", "a violation's id"),
        {"sva-emu.db 7", "no violation 7"},
        {"absent.db 1", "absent.db"},
        {"sva-emu.db x", "'x'"},
        {"sva-emu.db --address main", "no symbol 'main'"},
        {"sva-emu.db --address 1 --physical 1", "cannot be combined"},
        {"sva-emu.db --physical 0xf0000000", "no RAM"},
        {"sva-emu.db --address 1 --at 999999999", "the recording runs from"}}) {
    expect_refusal(std::string("sva-emu explain ") + arguments, cause);
  }
}

TEST_F(Explain, ShowsWhatTheLogHasOfARunThatWasNotRecorded) {
  record(" --no-record");
  add_row("1234", "0x1000", "0x2000");
  expect_in_order(explain("1"), {"Rule code-write", "No replay", "--no-record", "1,234", "0x2000"});
  expect_refusal("sva-emu explain sva-emu.db 1 --address 0x2000", "--no-record");
  expect_status(0, "sva-emu report sva-emu.db -o page.html");
  expect_in_order(read("page.html"), {"could not be replayed", "id=\"v1\"", "0x2000"});
}

TEST_F(Explain, AReportOfAFloodIsBoundedAndCrowdsNothingOut) {
  record();
  sql("WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 3000) "
      "INSERT INTO violations(run_id, instruction, cpu, policy, rule, action, count, rip, process) "
      "SELECT 1, iif(i < 2999, min(i, 900), i - 2000), 0, 'mmu', iif(i = 3000, 'rodata-write', "
      "'code-write'), 'denied', 2, '0x1', "
      "iif(i = 2999, 'rare', 'noisy') FROM n");
  expect_status(0, "sva-emu report sva-emu.db -o page.html --explanations 4");
  const std::string page = read("page.html");
  expect_in_order(
      page, {"6,000 violations", "class=\"timeline\"", "mmu / code-write", "noisy",
             "Instruction 1 on", "Instruction 2 on", "explain sva-emu.db 3<", "2,898 more rows",
             "rare", "Instruction 999 on", "mmu / rodata-write", "Instruction 1,000 on"});
  EXPECT_LT(page.size(), 200'000U);
}

TEST_F(Explain, EveryTextInTheLogStaysText) {
  record();
  add_row("5", "0x1", "0x2");
  const std::string evil = "'\"><script>' || char(27, 10, 8238) || '[2J&'";
  sql(
      fmt::format("UPDATE violations SET policy = {0}, rule = {0}, symbol = {0}, process = {0}, "
                  "detail = {0}; UPDATE runs SET command = {0}, started = {0}, exit_reason = {0};"
                  "INSERT INTO armed VALUES (1, {0}, 3)",
                  evil));
  expect_status(0, "sva-emu report sva-emu.db -o page.html");
  const std::string page = read("page.html");
  EXPECT_CONTAINS(page, R"(&quot;&gt;&lt;script&gt;\x1b\x0a\xe2\x80\xae[2J&amp;)");
  EXPECT_FALSE(contains(page, "<script"));
  for (const std::string& text : {page, explain("1")}) {
    EXPECT_TRUE(std::ranges::all_of(text, [](char c) { return c == '\n' || c >= ' '; })) << text;
  }
}

TEST_F(Explain, AReportOverwritesNoLog) {
  record();
  expect_refusal("sva-emu report sva-emu.db -o ./sva-emu.db", "would overwrite the log");
  expect_refusal("sva-emu report sva-emu.db -o absent/page.html", "absent/page.html");
  expect_refusal("sva-emu report sva-emu.db --run 2 -o page.html", "no run 2");
  expect_refusal("sva-emu report sva-emu.db", "-o FILE.html");
}

}  // namespace
}  // namespace tools
