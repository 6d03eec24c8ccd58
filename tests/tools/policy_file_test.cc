// Policy files, through the real program.
#include <array>
#include <string>

#include "tests/tools/product.h"

namespace tools {
namespace {

class PolicyFile : public ProductTest {
 protected:
  // Gives the start of a command line for a guest that loads the module.
  std::string guest_loading(const std::string& module) const {
    write("keys", "insmod /modules/" + module + "; poweroff -f\n");
    return "sva-emu --restore booted.snap <keys ";
  }

  // As a user would, from the first line of TOML to the end.
  void paste_from_explain(const std::string& file) const {
    expect_status(0, "sva-emu explain sva-emu.db 1 | sed -n '/^ *\\[\\[*[a-z.]*]]*$/,$p' >" + file);
  }
};

constexpr const char* kClearSmep = "tamper.ko with=smep";
constexpr const char* kBareGuest = "sva-emu --kernel kernels/hello.elf ";

TEST_F(PolicyFile, MistakesAreRefusedWithTheirLine) {
  const std::string start = "[[mmu.exceptions]]\nrule = 'idt'\n";
  const std::array<std::array<std::string, 2>, 20> mistakes = {{
      {"\n[mnu]", ":2: unknown policy 'mnu'; did you mean 'mmu'?"},
      {"[mmu]\ncode_write = 'off'", ":2: unknown key 'code_write'; did you mean 'code-write'?"},
      {"[mmu]\nidt = 'adit'", ":2: idt: unknown value 'adit'; did you mean 'audit'?"},
      {"[mmu]\nidt = false", ":2: idt: this must be \"deny\""},
      {"[mmu]\nidt = off", ":2: "},
      {"idt = 'off'\n[mmu]", ":1: 'idt' is a rule of mmu, and belongs right under [mmu]"},
      {"mmu = 'audit'", ":1: mmu: this must be a table"},
      {"[mmu]\nsymbol = 'f'", ":2: 'symbol' belongs in an exception"},
      {"version = 2\n[later]", ":1: version: this sva-emu reads version 1, not 2"},
      {"# nothing", " turns on no policy"},
      {"[[mmu.exception]]", ":1: unknown key 'exception'; did you mean 'exceptions'?"},
      {"[[mmu.exceptions]]\nmodule = 'm'", ":1: this exception needs a rule"},
      {"[[mmu.exceptions]]\nrule = 'itd'", ":2: rule: mmu has no rule 'itd'"},
      {start, ":1: this exception would match everything"},
      {start + "symbol = '*'", ":3: symbol: '*' would match everything"},
      {start + "module = ''", ":3: module: '' would match everything"},
      {start + "symbol = 'kvm_*'", ":3: symbol: 'kvm_*' is not one exact name"},
      {start + "symbol = 'f+0x1 [m]'", ":3: symbol: the name in brackets goes on a line"},
      {start + "symbol = '0xffffffff81000000'", ":3: symbol: addresses change"},
      {start + "modul = 'm'", ":3: unknown key 'modul'; did you mean 'module'?"},
  }};
  for (const auto& [source, message] : mistakes) {
    write("p.toml", source);
    expect_refusal(kBareGuest + std::string("--policy p.toml"), "p.toml" + message);
  }
  expect_refusal(kBareGuest + std::string("--policy missing.toml"), "cannot read missing.toml");
  expect_status(0, "test ! -e sva-emu.db");
}

TEST_F(PolicyFile, IsReadAsEditorsSaveItOrRefusedWithTheCause) {
  const std::string run = kBareGuest + std::string("--policy p.toml");
  for (const char* source : {"\xef\xbb\xbf[mmu]\r\nidt = \"audit\"\r\n", "[mmu]\nidt='audit'",
                             "\n\t[mmu]  \n\n\tidt\t=\t\"audit\"  # caf\u00e9\r\n\n"}) {
    write("p.toml", source);
    EXPECT_CONTAINS(expect_status(4, run).err, "rule idt of mmu was only audited");
  }
  const std::array<std::array<std::string, 2>, 6> others = {{
      {std::string("\xff\xfe[\0m\0m\0u\0]\0", 12), " is not UTF-8 text; save it as UTF-8"},
      {"[mmu]\n# caf\xe9 au lait\n", "invalid utf-8"},
      {"[mmu]\ridt = 'audit'\r", "expected '\\n' after '\\r'"},
      {"[mmu]\nidt\u00a0= 'audit'", "saw '\\u00A0'"},
      {"[mmu]\nidt = 'AUDIT'", ":2: idt: unknown value 'AUDIT'; did you mean 'audit'?"},
      {"", " turns on no policy"},
  }};
  for (const auto& [source, message] : others) {
    write("p.toml", source);
    expect_refusal(run, message);
  }
}

TEST_F(PolicyFile, ALaterFileOverridesAnEarlierOne) {
  write("a.toml", "[mmu]\ndefault = 'off'\nidt = 'audit'\nremap = 'deny'");
  write("b.toml", "[mmu]\nidt = 'deny'\nroot-table = 'audit'");
  // A file's policies are named ones, and this guest gives them no hold.
  expect_status(4, kBareGuest + std::string("--policy a.toml,mmu --policy b.toml"));
  EXPECT_EQ(sql("SELECT policies FROM runs"), "mmu");
  EXPECT_EQ(sql("SELECT rule, kind FROM relaxations"
                " WHERE rule IN ('idt', 'remap', 'root-table', 'code-write') ORDER BY rule"),
            "code-write|off\nroot-table|audit");
}

TEST_F(PolicyFile, TheExceptionThatExplainPrintsAllowsTheViolation) {
  EXPECT_CONTAINS(expect_status(1, guest_loading(kClearSmep)).out, "smep failed");
  paste_from_explain("p.toml");

  const Result result = expect_status(0, guest_loading(kClearSmep) + "--policy default,p.toml");
  EXPECT_CONTAINS(result.out, "smep worked");
  EXPECT_CONTAINS(result.err, "had an exception for smep [tamper], which let 1 violation pass");
  EXPECT_EQ(sql("SELECT run_id, policy, rule, kind, symbol, module, count FROM relaxations"),
            "2|mmu|protection-bit|exception|smep|tamper|1");
  expect_status(1, guest_loading("patch_cr0.ko") + "--policy default,p.toml");

  expect_status(0, "rm p.toml; sva-emu report sva-emu.db --run 2 -o page.html");
  EXPECT_CONTAINS(read("page.html"), "had an exception for smep [tamper]");
}

TEST_F(PolicyFile, AnExceptionFollowsACallThroughAThunk) {
  const std::string guest = guest_loading("cfi_call.ko");
  EXPECT_FALSE(contains(expect_status(1, guest + "--policy cfi").out, "answer is 4242"));
  paste_from_explain("p.toml");
  EXPECT_CONTAINS(read("p.toml"), "symbol = \"cfi_call_init\"");
  EXPECT_CONTAINS(expect_status(0, guest + "--policy p.toml").out, "answer is 4242");
}

TEST_F(PolicyFile, ExplainOffersTheRuleWhereNoExceptionCanMatch) {
  const std::string guest = guest_loading("tamper.ko with=foreign_code");
  expect_status(1, guest + "--policy mmu");
  paste_from_explain("p.toml");
  EXPECT_CONTAINS(expect_status(1, guest + "--policy p.toml").out, "foreign_code worked");
  EXPECT_EQ(sql("SELECT rule, action FROM violations WHERE run_id = 2"), "foreign-code|audited");
}

TEST_F(PolicyFile, ASnapshotKeepsItAndAnObserverSeesPastIt) {
  write("p.toml", "[mmu]\nprotection-bit = 'off'");
  expect_status(0,
                "echo 'echo $((6 * 7))' | sva-emu --restore booted.snap --policy p.toml "
                "--save lax.snap --save-on 42 && rm p.toml");
  guest_loading(kClearSmep);
  const Result result = expect_status(0, "sva-emu --restore lax.snap <keys");
  EXPECT_CONTAINS(result.out, "smep worked");
  EXPECT_CONTAINS(result.err, "rule protection-bit of mmu was off, which let 1 violation pass");

  expect_status(1, "sva-emu replay sva-emu.db --policy mmu");
  EXPECT_EQ(sql("SELECT run_id, rule, action FROM violations"), "3|protection-bit|audited");
  write("q.toml", "[[mmu.exceptions]]\nrule = 'protection-bit'\nmodule = 'tamper'");
  expect_status(0, "sva-emu replay sva-emu.db --policy q.toml");
  EXPECT_EQ(sql("SELECT kind, count FROM relaxations WHERE run_id = 4"), "exception|1");
}

TEST_F(PolicyFile, ATestCaseNamesOneBesideItself) {
  expect_status(0, "mkdir cases");
  write("cases/lax.toml", "[mmu]\nprotection-bit = 'audit'");
  write("cases/case.toml", R"(
    policies = ["lax.toml"]
    guest.restore = "../booted.snap"
    script = [{type = "insmod /modules/tamper.ko with=smep; poweroff -f\n"}]
    expect.output = "smep worked"
    expect.violations = [{rule = "protection-bit", action = "audited"}])");
  expect_status(0, "sva-emu test cases/case.toml");
}

}  // namespace
}  // namespace tools
