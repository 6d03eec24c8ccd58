#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include "emulator/input_error.h"
#include "tools/cases/judge.h"
#include "tools/cases/junit.h"
#include "tools/cases/script_player.h"
#include "tools/cases/test_case.h"
#include "tools/cases/transcript.h"
#include "tools/files.h"
#include "tools/text.h"

namespace tools {
namespace {

using testing::HasSubstr;

TestCase read_case(const std::string& source) {
  const ScratchFolder folder;
  write_file(folder / "image", "");
  write_file(folder / "case.toml", source);
  return read_test_case(folder / "case.toml");
}

constexpr const char* kFullCase = R"(description = "all"
commands = ["""a
b""", "c"]
policies = "mmu"
audit = true
cpus = 2
memory = "64M"
seed = 9
timeout = 1.5
[guest]
kernel = "image"
initrd = "image"
append = "quiet"
modules = ["image one two", "image"]
disks = "image"
symbols = ["image"]
share = "."
net = "user, forward=2222:22"
console = "screen"
[files]
"/a//b" = "image"
[expect]
output = "x"
forbidden = ["y", "z"]
[[expect.violations]]
rule = "r*"
[control]
exit = 3
)";

TEST(CaseFile, ReadsEveryKeyHoweverTheFileWasSaved) {
  for (const std::string& source :
       {std::string(kFullCase), "\xef\xbb\xbf" + join(split(kFullCase, '\n'), "\r\n")}) {
    const TestCase test = read_case(source);
    const emulator::MachineOptions& machine = test.settings.machine;
    EXPECT_EQ(test.commands, (std::vector<std::string>{"a\nb", "c"}));
    EXPECT_EQ(names_of(test.settings.policies), "mmu");
    EXPECT_TRUE(test.settings.audit);
    EXPECT_EQ(test.settings.seed, 9U);
    EXPECT_EQ(test.settings.timeout, Seconds(1.5));
    EXPECT_EQ(machine.processors.count, 2U);
    EXPECT_EQ(machine.memory_bytes, 64U << 20U);
    EXPECT_EQ(machine.command_line, "quiet");
    EXPECT_EQ(machine.kernel, test.file.parent_path() / "image");
    EXPECT_EQ(machine.modules.at(0).arguments, "one two");
    EXPECT_EQ(machine.modules.at(1).file, machine.kernel);
    EXPECT_EQ(machine.disks.at(0), machine.kernel);
    EXPECT_EQ(test.settings.symbols.at(0), machine.kernel);
    EXPECT_TRUE(machine.share);
    EXPECT_EQ(machine.net.value().forwards.at(0), (emulator::PortForward{2222, 22}));
    EXPECT_EQ(machine.console, emulator::ConsoleChoice::kScreen);
    EXPECT_EQ(test.files.at("/a/b"), machine.initrd);
    EXPECT_EQ(test.expect.output.at(0) + test.expect.forbidden.at(1), "xz");
    EXPECT_EQ(test.expect.violations.at(0).at("rule"), "r*");
    EXPECT_EQ(test.expect.exit, ExitStatus::kFindings);
    EXPECT_EQ(test.control.value().exit, ExitStatus::kUnfinished);
  }
}

TEST(CaseFile, MistakesAreRefusedWithTheirLine) {
  const std::string fine = "[expect]\nexit = 0\n";
  const std::vector<std::pair<std::string, std::string>> mistakes = {
      {"\npolicy = 'mmu'", "case.toml:2: unknown key 'policy'; did you mean 'policies'?"},
      {"[expect]\noutptu = 'x'", ":2: unknown key 'outptu'; did you mean 'output'?"},
      {"[expect]\ncpus = 2", ":2: 'cpus' belongs above the first [table]"},
      {"[[expect.violations]]\nsymbl = 'x'", ":2: unknown key 'symbl'"},
      {"[[expect.violations]]\naction = 'deny'", ":2: action: 'deny' is neither"},
      {"[[expect.violations]]", ":1: this violation needs"},
      {"[[control.violations]]", "unknown key 'violations'"},
      {"cpus = '2'", ":1: cpus: this must be a number"},
      {"cpus = 9", ":1: cpus: '9' is not a whole number from 1 to 8"},
      {"audit = 'false'", ":1: audit: this must be true or false"},
      {"commands = [1]", ":1: commands: this must be text"},
      {"policies = ['nonsense']", ":1: policies: this version has no policy 'nonsense'"},
      {"[[expect]]", ":1: expect: this must be a table"},
      {"[guest]\nkernel = 'missing'", ":2: kernel: cannot read"},
      {"[files]\n'tool' = 'image'", ":2: tool: this must be a file's full path"},
      {"share = '.'", ":1: 'share' belongs in the [guest] table"},
      {"[guest]\nshare = 'image'", ":2: share: cannot share"},
      {"[guest]\nmodules = 'missing x'", ":2: modules: cannot read"},
      {"[guest]\nmodules = 'image'\n" + fine, ":1: modules need a Multiboot"},
      {"[guest]\nimage = 'image'\nappend = 'x'\n" + fine, ":3: 'guest.append' cannot be used"},
      {"commands = 'a'\n[guest]\nimage = 'image'\n" + fine, ":1: 'commands' cannot be used"},
      {"cpus = 2\n[guest]\nrestore = 'image'\n" + fine, ":1: 'cpus' cannot be used"},
      {"[guest]\nrestore = 'image'\n" + fine, "case.toml:2: "},
      {"", "asserts nothing"},
      {"commands = 'ls'", "asserts nothing"},
      {"[expect]\noutput = []", ":1: expect: this asserts nothing"},
      {fine + "[control]", ":3: control: this asserts nothing"},
      {"[expect]\noutput = ['']", ":2: output: empty text"},
      {"[expect]\nexit = 2", ":2: exit: 2 means"},
      {"[[script]]", ":1: this step needs"},
      {"commands = 'a'\n[[script]]\ntype = 'b'\n" + fine, ":1: a case has either"},
      {"commands = 'a'\n[guest]\nkernel = 'image'\n" + fine, ":1: commands need an initrd"},
      {fine, "would wait at its prompt"},
      {"commands = 'a'\npolicies = 'none'\n[[expect.violations]]\nrule = 'r'", ":2: violations"},
      {"\n\nseed = = 1", "case.toml:3: "},
      {std::string("\xff\xfes\0", 4), "save it as UTF-8"}};
  for (const auto& mistake : mistakes) {
    EXPECT_THAT([&] { read_case(mistake.first); },
                testing::ThrowsMessage<emulator::InputError>(HasSubstr(mistake.second)));
  }
}

TEST(Transcript, PlainTextHasNoEscapeSequences) {
  EXPECT_EQ(plain_text("guest# \x1b[6n\x1b[1;34mbin\x1b[m\x1b(B\r\n\x1b[\nok"), "guest# bin\n\nok");
}

TEST(Transcript, AnEchoIsNotOutput) {
  constexpr std::string_view kTyped = "true\necho done >/dev/null\n";
  for (const char* echo : {"# echo done >/dev/null\n", "# echo do\nne >/dev\n/null\n",
                           "echo done >/dev/null\n# echo done >/dev/null\n", "# echo done"}) {
    EXPECT_FALSE(find_printed(echo, "done", 0, kTyped)) << echo;
    EXPECT_FALSE(find_printed(echo, " echo ", 0, kTyped)) << echo;
    EXPECT_FALSE(find_printed(echo, "null\n", 0, kTyped)) << echo;
  }
  EXPECT_EQ(find_printed("# echo done\ndone\n", "done", 0, "echo done\n"), 16U);
  EXPECT_TRUE(find_printed("got: hello\n", "got: hello", 0, "hello\n"));
}

TEST(Transcript, MarkersDivideTheOutput) {
  const std::string text = "boot\n" + command_marker(0) + "a" + command_marker(1) + "b\n";
  EXPECT_EQ(output_by_command(text, 3), (std::vector<std::string>{"a", "b\n"}));
  EXPECT_EQ(without_markers(text, 3), "boot\nab\n");
}

TEST(ScriptPlayer, AWaitSeesOnlyNewOutputThatIsNoEcho) {
  ScriptPlayer player({{"# ", "echo up\n"}, {"up", "x"}, {"# ", "y"}});
  EXPECT_EQ(player.input(1), emulator::Console::Input::kNone);
  player.write(std::string(1000, '.') + "up\r\n# ");
  EXPECT_EQ(player.read(100), "echo up\n");
  player.write("echo up\r\n");
  EXPECT_EQ(player.steps_taken(), 1U);
  player.write("up\r\n");
  EXPECT_EQ(player.read(100), "x");
}

CaseRun run_printing(const std::string& console) {
  return {.console = console, .end = {{.state_digest = "d", .exit_reason = "poweroff"}}};
}

std::string verdict(const Expectations& expect, const CaseRun& run, const TestCase& test = {}) {
  return join(judge(test, expect, run), "; ");
}

TEST(Judge, ChecksOutputItsOrderAndTheExit) {
  const CaseRun run = run_printing("one\r\ntwo\r\n");
  EXPECT_EQ(verdict({.output = {"one\n", "two"}, .forbidden = {"three"}}, run), "");
  EXPECT_THAT(verdict({.output = {"two", "one"}}, run), HasSubstr("not in the order"));
  EXPECT_THAT(verdict({.output = {"three"}}, run), HasSubstr("never printed"));
  EXPECT_THAT(verdict({.forbidden = {"w"}}, run), HasSubstr("printed in \"two\""));
  EXPECT_THAT(verdict({.exit = ExitStatus::kUnfinished}, run), HasSubstr("0 (poweroff), not 3"));
}

TEST(Judge, WorkThatWasNeverDoneIsNoPass) {
  const Expectations quiet = {.forbidden = {"Oops"}};
  EXPECT_THAT(verdict(quiet, run_printing(command_marker(0)), {.commands = {"a", "b"}}),
              HasSubstr("never ran the command \"b\""));
  EXPECT_THAT(verdict(quiet, run_printing(""), {.script = {{"# ", "a"}}}), HasSubstr("in vain"));
  EXPECT_NE(verdict({.exit = ExitStatus::kEmulatorFailed}, {.status = ExitStatus::kEmulatorFailed}),
            "");
}

TEST(Judge, ViolationsMustMatchBothWays) {
  CaseRun run = run_printing("");
  run.violations.push_back({.violation = {.policy = "mmu", .symbol = "f+0x1 [m]"}});
  EXPECT_EQ(verdict({.violations = {{{"symbol", "f* [m]"}, {"action", "denied"}}}}, run), "");
  EXPECT_THAT(verdict({}, run), HasSubstr("unexpected violation"));
  EXPECT_THAT(verdict({.violations = {{{"policy", "mmu"}}, {{"symbol", "f"}}}}, run),
              HasSubstr("no violation has symbol = \"f\""));
}

TEST(Judge, EveryDifferenceBetweenEnginesIsNamed) {
  const CaseRun run = run_printing("a\nb\n");
  EXPECT_TRUE(compare_engines(run, run).empty());
  CaseRun other = run_printing("a\nc\n");
  other.end = {.instructions = 1, .state_digest = "e", .exit_reason = "poweroff"};
  other.violations.emplace_back();
  EXPECT_THAT(compare_engines(run, other),
              testing::ElementsAre(HasSubstr("line 2"), HasSubstr("instructions"),
                                   HasSubstr("digest"), HasSubstr("violations")));
}

TEST(Junit, TellsFailuresFromErrors) {
  const std::vector<CaseResult> results = {
      {.name = "a"},
      {.name = "<b>", .status = ExitStatus::kFindings, .failures = {"\"x\""}},
      {.name = "c", .status = ExitStatus::kBadInput}};
  const std::string xml = as_junit(results);
  EXPECT_THAT(xml, HasSubstr(R"(tests="3" failures="1" errors="1")"));
  EXPECT_THAT(xml, HasSubstr(R"(&lt;b&gt;" time="0.000"><failure message="&quot;x&quot;">)"));
}

}  // namespace
}  // namespace tools
