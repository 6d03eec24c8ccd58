// Policies that are given as C++ files, through the real program.
#include <csignal>
#include <string>

#include "tests/tools/product.h"

namespace tools {
namespace {

class OwnPolicy : public ProductTest {
 protected:
  // Gives the start of a command line for a guest that runs these commands.
  std::string guest_running(const std::string& commands) const {
    write("keys", commands + "; poweroff -f\n");
    return "sva-emu --restore booted.snap <keys ";
  }
};

// Denies the third getppid, and answers it with RESULT. Its probe hashes the stores into a global.
std::string third_call(const std::string& result, const std::string& column = "count") {
  return R"(#include <sva/policy.h>
namespace {
std::uint64_t stores = 0;
struct Third final : sva::Policy {
  void arm(sva::Context& context) override {
    sva::Table& table = context.table("calls", {")" +
         column + R"(", "stores", "text"});
    context.probe<&Third::on_store>({.instruction_class = sva::InstructionClass::kStore}, *this);
    context.watch_calls([&](sva::Call& call) {
      if (call.name != "getppid") return sva::Verdict::allow();
      table.add({++count, stores, "');\x1b"});
      call.result = )" +
         result + R"(;
      return count == 3 ? context.report({.rule = "third"}) : sva::Verdict::allow();
    });
  }
  sva::Verdict on_store(const sva::Instruction& store) {
    stores = stores * 3 + store.target + store.accessed().size + store.registers[sva::kRcx] +
             store.registers[sva::kRsi] + store.registers[sva::kRdi];
    return sva::Verdict::allow();
  }
  void visit(sva::StateVisitor& visitor) override { visitor.field("count", count); }
  int count = 0;
};
}
SVA_POLICY(Third, .name = "third-call", .rules = {{"third", "Nobody asks three times."}})
)";
}

constexpr const char* kAsk = "sh -c 'echo parent $PPID'";

TEST_F(OwnPolicy, GuardsCredentialsAndLetsHonestChangesPass) {
  const std::string guest =
      guest_running("nsenter -S 7 -G 7 sh -c 'echo as $(id -u)'; insmod /modules/patch_cred.ko");
  EXPECT_CONTAINS(expect_status(0, guest + "--policy none").out, "the user ID is 4242");

  const Result guarded = expect_status(1, guest + "--policy examples/guard_credentials.cc");
  EXPECT_CONTAINS(guarded.out, "as 7");
  EXPECT_CONTAINS(guarded.out, "the user ID is 0");
  EXPECT_EQ(sql("SELECT policy, rule, action, count, process, symbol LIKE '%[patch_cred]'"
                " FROM violations"),
            "guard-credentials|overwrite|denied|1|insmod|1");
  EXPECT_CONTAINS(expect_status(0, "sva-emu explain sva-emu.db 1").out, "credentials never change");

  expect_status(1, "sva-emu replay sva-emu.db --run 1 --policy examples/guard_credentials.cc");
  EXPECT_EQ(sql("SELECT rule, action FROM violations WHERE run_id = 3"), "overwrite|audited");
}

TEST_F(OwnPolicy, TracesCallsAndFindsDoubleFetchesAlikeLiveAndOnEitherEngine) {
  const std::string both = " --policy examples/trace_calls.cc,examples/double_fetch.cc";
  expect_status(0, guest_running("/bin/sha256sum /init /missing; sleep 0.1 & wait") + both +
                       " --protect /bin/sha256sum");
  // A protected program is refused this call, whatever the kernel makes of the one that it is
  // shown.
  EXPECT_EQ(sql("SELECT result FROM own_calls WHERE process = 'sha256sum' AND name = 'rseq'"),
            "-38");
  EXPECT_EQ(
      sql("SELECT count(*) > 0 FROM own_calls WHERE name = 'rt_sigsuspend' AND result IS NULL"),
      "1");
  EXPECT_EQ(sql("SELECT path, min(result, 0) FROM own_calls WHERE process = 'sha256sum'"
                " AND path IN ('/init', '/missing')"),
            "/init|0\n/missing|-2");
  EXPECT_EQ(sql("SELECT count(*) FROM own_calls WHERE path = '/bin/sha256sum' AND result IS NULL"),
            "1");
  // Linux counts a new program's arguments, and then copies them. A write reads its buffer once.
  EXPECT_EQ(sql("SELECT max(call = 'execve'), max(call = 'write') FROM own_double_fetches"), "1|0");

  expect_status(0, "sva-emu replay sva-emu.db --engine interp" + both);
  for (const std::string rows : {"instruction, pid, name, arg1, result FROM own_calls",
                                 "instruction, address, first, second FROM own_double_fetches"}) {
    EXPECT_EQ(sql("SELECT " + rows + " WHERE run_id = 1"),
              sql("SELECT " + rows + " WHERE run_id = 2"));
  }
  EXPECT_EQ(expect_status(0, "wc -l examples/*.cc | awk '/cc$/ && $1 >= 60'").out, "");
}

TEST_F(OwnPolicy, KeepsItsStateAndCanBeEditedBetweenRunAndReplay) {
  write("my rule.cc", "\xef\xbb\xbf" + third_call("4242"));
  write("keys", std::string(kAsk) + "; " + kAsk + "; echo sto''p; read x\n");
  const Result first = expect_status(
      0,
      "sva-emu --restore booted.snap --policy 'my rule.cc' --save two.snap --save-on stop <keys");
  EXPECT_CONTAINS(first.err, "2 rows for the table own_calls");

  write("keys", "\n" + std::string(kAsk) + "; poweroff -f\n");
  const Result second = expect_status(1, "sva-emu --restore two.snap <keys");
  EXPECT_CONTAINS(second.out, "parent 4242");
  EXPECT_FALSE(contains(second.err, "compiling"));
  EXPECT_EQ(sql("SELECT count, stores != 0, text FROM own_calls WHERE run_id = 2 LIMIT 1"),
            "3|1|');\\x1b");

  // The recorded text still denies, and the new one observes from a state of its own. With two
  // probes, strings also run an element at a time, where before they ran in bulk.
  write("my rule.cc", third_call("7", "order"));
  const Result edited =
      expect_status(0, "sva-emu replay sva-emu.db --policy 'my rule.cc' --engine interp");
  EXPECT_CONTAINS(edited.out, "parent 4242");
  EXPECT_EQ(sql("SELECT count IS NULL, \"order\" FROM own_calls WHERE run_id = 3 LIMIT 1"), "1|1");
  EXPECT_EQ(sql("SELECT stores FROM own_calls WHERE run_id = 3"),
            sql("SELECT stores FROM own_calls WHERE run_id = 2"));

  write("audit.toml", "[third-call]\nthird = 'audit'\n");
  const Result audited =
      expect_status(1, guest_running(std::string(kAsk) + "; " + kAsk + "; " + kAsk) +
                           "--policy 'my rule.cc,audit.toml'");
  EXPECT_FALSE(contains(audited.out, "parent 7\r"));
  EXPECT_EQ(sql("SELECT action FROM violations WHERE run_id = 4"), "audited");
}

TEST_F(OwnPolicy, AStrangersCodeRunsOnlyWhenItIsTrusted) {
  write("mark.cc", R"(#include <sva/policy.h>
#include <cstdio>
static const bool marked = std::fopen("marker", "w") != nullptr;
struct Mark final : sva::Policy { void arm(sva::Context&) override { (void)marked; } };
SVA_POLICY(Mark, .name = "mark")
)");
  expect_status(0, guest_running("echo sto''p; read x") +
                       "--policy mark.cc --save s.snap --save-on stop && rm marker mark.cc");
  const std::string elsewhere = "XDG_CACHE_HOME=$PWD/elsewhere sva-emu ";
  expect_refusal(elsewhere + "replay sva-emu.db", "--trust-code");
  expect_refusal(elsewhere + "--restore s.snap", "--trust-code");
  expect_status(0, elsewhere + "report sva-emu.db -o page.html && test ! -e marker");
  expect_refusal(
      "cp sva-emu.db hidden.db && sqlite3 hidden.db \"UPDATE settings SET value ="
      " x'2f2f000a' WHERE name = 'policy.1.source'\" && sva-emu replay hidden.db --trust-code",
      "control character");
  expect_status(0, elsewhere + "replay sva-emu.db --trust-code && test -e marker");
}

// What routing and ghost do: it makes a call of its own in the program's name, and answers another.
TEST_F(OwnPolicy, CanInjectAndAnswerCalls) {
  write("inject.cc", R"(#include <sva/programs.h>
struct Inject final : sva::Policy {
  void arm(sva::Context& context) override {
    programs = &context.programs();
    context.probe<&Inject::on_call>({.instruction_class = sva::InstructionClass::kSystemCall}, *this);
    context.watch_returns([this](const sva::Call& call) {
      if (call.thread != asker) return;
      sva::ThreadRegisters registers = programs->registers();
      registers.general[sva::kRax] += 1000;
      programs->set_registers(registers);
      asker = {};
    });
    guest = &context.guest();
  }
  sva::Verdict on_call(const sva::Instruction& call) {
    sva::ThreadRegisters registers = programs->registers();
    const std::string name = programs->conventions().name_of(call.registers);
    if (name == "getppid") {
      registers.general[sva::kRax] = 39;  // getpid
      asker = *guest->current_thread();
    } else if (name == "geteuid") {
      registers.general[sva::kRax] = 77;
      registers.rip = call.next;
    }
    programs->set_registers(registers);
    return sva::Verdict::allow();
  }
  sva::Programs* programs = nullptr;
  const sva::Guest* guest = nullptr;
  sva::Virtual asker;
};
SVA_POLICY(Inject, .name = "inject", .changes_the_run = true)
)");
  const std::string guest = guest_running("sh -c 'echo by $((PPID - $$))'; echo is $(id -u)");
  const Result plain = expect_status(0, guest + "--policy none");
  EXPECT_CONTAINS(plain.out, "is 0");
  EXPECT_CONTAINS(plain.out, "by -");
  const Result changed = expect_status(0, guest + "--policy inject.cc");
  EXPECT_CONTAINS(changed.out, "by 1000");
  EXPECT_CONTAINS(changed.out, "is 77");
  expect_refusal("sva-emu replay sva-emu.db --run 1 --policy inject.cc", "use --live");
}

TEST_F(OwnPolicy, MistakesAreNamed) {
  const auto error_of = [&](int status, const std::string& source) {
    write("bad.cc", source);
    return expect_status(status, guest_running("true") + "--no-record --policy bad.cc; exit $?")
        .err;
  };
  EXPECT_CONTAINS(error_of(2, "int one;\r\nint two = three;\r\n"), "bad.cc:2:11: error");
  EXPECT_CONTAINS(error_of(2, "int one;"), "end it with SVA_POLICY");
  EXPECT_CONTAINS(error_of(2, "int absent(int); int one = absent(1);"), "it uses absent(int)");
  EXPECT_CONTAINS(error_of(2, std::string("i\0n\0t\0", 6)), "UTF-8");
  write("own.h", "");
  EXPECT_CONTAINS(error_of(2, "#include <" + (folder_ / "own.h").string() + ">"),
                  "header of your own");
  EXPECT_CONTAINS(error_of(128 + SIGSEGV, "int one = *(volatile int*)8;"), "a policy of your own");
  const auto arming = [](const std::string& name, const std::string& body) {
    return "#include <sva/policy.h>\nstruct P : sva::Policy { void arm(sva::Context& c) { " + body +
           "; } };\nSVA_POLICY(P, .name = \"" + name + "\")";
  };
  EXPECT_CONTAINS(error_of(2, arming("mmu", "")), "the name 'mmu' is sva-emu's own");
  EXPECT_CONTAINS(error_of(4, arming("p", R"(sva::Field(c.guest(), "cred", "iud"))")),
                  "runs on without the policy p: the kernel's types have no field iud in cred");
  EXPECT_CONTAINS(error_of(4, arming("p", R"(c.table("a\"b", {}))")), "cannot name a table");
}

}  // namespace
}  // namespace tools
