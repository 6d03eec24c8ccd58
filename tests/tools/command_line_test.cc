// End to end, on bare-metal kernels.
#include <pty.h>
#include <sys/wait.h>
#include <termios.h>
#include <unistd.h>
#include <utmp.h>

#include <csignal>
#include <filesystem>
#include <functional>
#include <tuple>

#include "emulator/store/run_log.h"
#include "tests/tools/product.h"

namespace tools {
namespace {

namespace fs = std::filesystem;

class Running : public ProductTest {};

TEST_F(Running, BadUsageGetsOneSentenceAndNoLog) {
  write("text", "not a kernel\n");
  write("empty", "");
  const std::string hello = "sva-emu --kernel kernels/hello.elf ";
  expect_refusal("sva-emu", "--kernel");
  expect_refusal("sva-emu --kernel", "--kernel needs a value");
  expect_refusal("sva-emu --kernl x", "did you mean '--kernel'?");
  expect_refusal("sva-emu dmeo", "did you mean 'demo'?");
  expect_refusal("sva-emu text", "put --guest or --kernel in front");
  expect_refusal("sva-emu --kernel missing", "missing");
  expect_refusal("sva-emu --kernel text", "text");
  expect_refusal("sva-emu --kernel empty", "empty");
  expect_refusal("sva-emu --kernel kernels", "kernels");
  expect_refusal("head -c 100000 vmlinuz >cut; sva-emu --kernel cut", "cut");
  expect_refusal("sva-emu --kernel vmlinuz --initrd missing", "missing");
  expect_refusal(hello + "stray", "unexpected argument 'stray'");
  expect_refusal(hello + "--memory lots", "--memory: 'lots'");
  expect_refusal(hello + "--cpus 0", "--cpus: '0'");
  expect_refusal(hello + "--cpu z80", "no CPU model 'z80'");
  expect_refusal(hello + "--seed -1", "--seed: '-1'");
  expect_refusal(hello + "--timeout 0", "--timeout: '0'");
  expect_refusal(hello + "--engine kvm", "--engine: 'kvm'");
  expect_refusal(hello + "--device ed", "there is no device 'ed'; did you mean 'edu'?");
  expect_refusal(hello + "--policy mmu,nonsense", "'nonsense'; the choices are mmu");
  expect_refusal(hello + "--log --audit", "--log: a file name is needed");
  expect_refusal(hello + "--log= x.db", "--log: a file name is needed, not ''");
  expect_refusal(hello + "--frobnicate", "unknown option --frobnicate; the choices are");
  expect_refusal(hello + "--log text", "text is not an sva-emu log");
  EXPECT_EQ(read("text"), "not a kernel\n");
  EXPECT_FALSE(fs::exists(folder_ / "sva-emu.db"));
}

TEST_F(Running, BadDisksGetOneSentenceAndNoLog) {
  write("empty", "");
  const std::string guest = "sva-emu --guest kernels/../emulator/boot_disk.img ";
  expect_refusal("sva-emu --guest missing", "missing");
  expect_refusal("sva-emu --guest empty", "empty");
  expect_refusal(guest + "--disk missing", "missing");
  expect_refusal(guest + "--disk --audit", "--disk");
  expect_refusal(guest + "--kernel vmlinuz", "--guest cannot be combined with --kernel");
  expect_refusal(guest + "--initrd initrd", "--guest cannot be combined with --initrd");
  expect_refusal(guest + "--append quiet", "--guest cannot be combined with --append");
  expect_refusal(guest + "$(yes -- '--disk empty' | head -n 17)", "at most 16");
  expect_refusal("sva-emu --kernel vmlinuz --write-through", "--write-through needs");
  expect_refusal("sva-emu --kernel vmlinuz --allow-outside-backing", "backing needs");
  EXPECT_FALSE(fs::exists(folder_ / "sva-emu.db"));
}

TEST_F(Running, ADiskBootsOrSaysThatItCannot) {
  const std::string run = "export XDG_CACHE_HOME=$PWD; sva-emu --guest ";
  write("keys", "typed\r");
  expect_status(0, "cp kernels/../emulator/boot_disk.img disk; truncate -s 1M blank");
  EXPECT_CONTAINS(expect_status(0, run + "disk --write-through <keys").out, "type:typed");
  EXPECT_CONTAINS(expect_status(0, run + "disk <keys").out, "typedtype:typed");
  EXPECT_CONTAINS(expect_status(3, run + "blank").err, "no bootable device");
}

TEST_F(Running, EveryCommandHasHelp) {
  for (const std::string command : {"", " demo", " test", " log", " bench"}) {
    EXPECT_CONTAINS(expect_status(0, "sva-emu" + command + " --help").out,
                    "Usage: sva-emu" + command);
  }
  EXPECT_EQ(expect_status(0, "sva-emu --version").out, PACKAGE_STRING "\n");
}

TEST_F(Running, TheConsoleIsStdoutAndTheSummaryIsStderr) {
  const Result result =
      expect_status(0, "sva-emu --kernel kernels/hello.elf --append 'a b' --seed 7 --stats");
  EXPECT_EQ(result.out, "hello\n");
  EXPECT_CONTAINS(result.err, "powered off");
  EXPECT_CONTAINS(result.err, "warning: policy mmu could not arm");
  EXPECT_CONTAINS(result.err, "state digest " + sql("SELECT state_digest FROM runs"));
  EXPECT_CONTAINS(result.err, "ran compiled");
  EXPECT_EQ(sql("SELECT id, seed, exit_reason, instructions > 0, command FROM runs"),
            "1|7|poweroff|1|sva-emu --kernel kernels/hello.elf --append 'a b' --seed 7 --stats");
}

TEST_F(Running, InputReachesTheGuestAndTheJournal) {
  EXPECT_EQ(expect_status(0, R"(printf 'a\001\377\004' | sva-emu --kernel kernels/echo.elf)").out,
            "ready\na\x01\xff");
  EXPECT_EQ(sql("SELECT group_concat(hex(data), '') FROM inputs WHERE kind = 1"), "6101FF04");
}

TEST_F(Running, AGuestThatDoesNotFinishGives3) {
  expect_status(3, "sva-emu --kernel kernels/triple_fault.elf");
  expect_status(3, "sva-emu --kernel kernels/spin.elf --timeout 0.2");
  expect_status(3,
                "mkfifo console; sva-emu --kernel kernels/spin.elf >console & exec <console;"
                "read -r line; kill $!; wait $!");
  EXPECT_EQ(sql("SELECT exit_reason FROM runs"), "triple-fault\ntimeout\ninterrupted");
}

TEST_F(Running, TheEmulatorsFailureGives4AndOutranksTheRest) {
  EXPECT_CONTAINS(expect_status(4, "sva-emu --kernel kernels/hello.elf --policy mmu").err,
                  "error: policy mmu could not arm");
  expect_status(4, "sva-emu --kernel kernels/triple_fault.elf --policy mmu");
  EXPECT_CONTAINS(expect_status(4, "sva-emu --kernel kernels/hello.elf --log no/such.db").err,
                  "cannot create the log no/such.db");
}

TEST_F(Running, ASeedFixesTheRunOnEveryEngine) {
  expect_status(0,
                "set -e; run='sva-emu --kernel kernels/hello.elf';"
                "for engine in jit interp lockstep; do $run --seed 1 --engine $engine; done;"
                "$run --seed 2; $run; $run");
  EXPECT_EQ(sql("SELECT count(DISTINCT instructions || state_digest) FROM runs WHERE id <= 3"),
            "1");
  EXPECT_EQ(sql("SELECT count(DISTINCT state_digest), count(DISTINCT full_seed) FROM runs"), "4|4");
}

TEST_F(Running, ClosedStreamsDoNotSpillIntoTheLog) {
  expect_status(0, "sva-emu --kernel kernels/hello.elf <&- >&- 2>&-");
  EXPECT_EQ(sql("PRAGMA integrity_check"), "ok");
}

class OnATerminal : public ProductTest {
 protected:
  // Runs the echo kernel, has `end_it` end it, and gives the wait status.
  int run_and(const std::function<void(int terminal, pid_t child)>& end_it) const {
    int terminal = -1;
    int device = -1;
    EXPECT_EQ(openpty(&terminal, &device, nullptr, nullptr, nullptr), 0);
    const termios before = mode_of(terminal);
    const std::string program = fs::canonical(folder_ / "kernels") / "../../sva-emu";
    const pid_t child = fork();
    if (child == 0) {
      if (login_tty(device) == 0 && chdir(folder_.path().c_str()) == 0) {
        execl(program.c_str(), "sva-emu", "--kernel", "kernels/echo.elf", "--timeout", "300",
              nullptr);
      }
      _exit(127);
    }
    close(device);
    await(terminal, "ready");
    EXPECT_EQ(mode_of(terminal).c_lflag & (ICANON | ECHO | ISIG), 0U);
    type(terminal, "a\x03z");
    await(terminal, "a\x03z");

    end_it(terminal, child);
    int status = 0;
    waitpid(child, &status, 0);
    const termios after = mode_of(terminal);
    EXPECT_EQ(std::tie(after.c_iflag, after.c_oflag, after.c_lflag),
              std::tie(before.c_iflag, before.c_oflag, before.c_lflag));
    close(terminal);
    return status;
  }

  static termios mode_of(int terminal) {
    termios mode = {};
    EXPECT_EQ(tcgetattr(terminal, &mode), 0);
    return mode;
  }

  static void type(int terminal, std::string_view keys) {
    EXPECT_EQ(::write(terminal, keys.data(), keys.size()), std::ssize(keys));
  }

  static void await(int terminal, std::string_view text) {
    std::string seen;
    for (char c = 0; !seen.ends_with(text) && ::read(terminal, &c, 1) == 1;) seen += c;
    EXPECT_CONTAINS(seen, text);
  }
};

TEST_F(OnATerminal, RawModeEndsWithPowerOff) {
  EXPECT_EQ(run_and([](int terminal, pid_t) { type(terminal, "\x04"); }), 0);
}

TEST_F(OnATerminal, RawModeEndsWithTheEscapeKey) {
  const int status = run_and([](int terminal, pid_t) { type(terminal, "\001x"); });
  EXPECT_EQ(WEXITSTATUS(status), 3);
}

TEST_F(OnATerminal, RawModeEndsWithAFatalSignal) {
  const int status = run_and([](int, pid_t child) { kill(child, SIGABRT); });
  EXPECT_EQ(WTERMSIG(status), SIGABRT);
}

class Listing : public ProductTest {
 protected:
  Listing() {
    emulator::store::RunLog(folder_ / "sva-emu.db", {})
        .add_violation({.policy = "mmu", .rule = "a", .pid = 5, .process = "=\x1b[2J\"\xff"});
    emulator::store::RunLog(folder_ / "sva-emu.db", {})
        .add_violation({.policy = "cfi", .rule = "b", .process = "sh"});
  }
};

TEST_F(Listing, GuestTextStaysTextInEveryFormat) {
  EXPECT_CONTAINS(expect_status(0, "sva-emu log sva-emu.db").out, R"(in =\x1b[2J"\xff (pid 5))");
  EXPECT_EQ(expect_status(0, "sva-emu log sva-emu.db --csv --run 1").out,
            "id,run_id,instruction,cpu,policy,rule,action,count,rip,symbol,pid,process,address,"
            "physical,detail\n"
            R"(1,1,0,0,mmu,a,denied,1,0x0,,5,"'=\x1b[2J""\xff",,,)"
            "\n");
  expect_status(0, "sva-emu log sva-emu.db --json >rows.json");
  EXPECT_EQ(sql("SELECT count(*) FROM violations, json_each(CAST(readfile('rows.json') AS TEXT))"
                " WHERE process = value->>'process' AND pid IS value->>'pid'"),
            "2");
}

TEST_F(Listing, FiltersChooseRows) {
  for (const std::string filter : {"--run 2", "--policy cfi", "--rule b", "--process sh"}) {
    const std::string out = expect_status(0, "sva-emu log " + filter).out;
    EXPECT_CONTAINS(out, "violation 2");
    EXPECT_FALSE(contains(out, "violation 1")) << filter;
  }
  EXPECT_EQ(expect_status(0, "sva-emu log --policy cfi --rule a --json").out, "[]\n");
}

TEST_F(Listing, MistakesAreNamed) {
  expect_refusal("sva-emu log missing.db", "missing.db");
  expect_refusal("sva-emu log vmlinuz", "not an sva-emu log");
  expect_refusal("sva-emu log --run 3", "has no run 3");
  expect_refusal("sva-emu log --json --csv", "cannot be combined");
  expect_status(4, "sva-emu log --json >/dev/full");
}

class Cases : public ProductTest {
 protected:
  void write_case(const std::string& name, const std::string& kernel, const std::string& rest) {
    write(name, "[guest]\nkernel = 'kernels/" + kernel + ".elf'\n" + rest);
  }
};

TEST_F(Cases, AFailingCaseFailsAndTheOthersStillRun) {
  write_case("bad.toml", "hello", "[expect]\noutput = 'goodbye'");
  write_case("good.toml", "hello", "[expect]\noutput = 'hello'\n[control]\noutput = 'hello'");
  expect_status(0, "mkdir elsewhere; cd elsewhere; sva-emu test ../good.toml --compare-engines");
  const Result result = expect_status(1, "sva-emu test bad.toml good.toml --junit report.xml");
  EXPECT_CONTAINS(result.out, "FAIL bad.toml");
  EXPECT_CONTAINS(result.out, "\"goodbye\" was never printed");
  EXPECT_CONTAINS(result.out, "1 of 2 cases passed");
  EXPECT_CONTAINS(read("report.xml"), R"(tests="2" failures="1")");
  EXPECT_FALSE(fs::exists(folder_ / "sva-emu.db"));
}

TEST_F(Cases, AControlThatFailsFailsTheCase) {
  write_case("a.toml", "hello", "[expect]\noutput = 'hello'\n[control]\nforbidden = 'hello'");
  EXPECT_CONTAINS(expect_status(1, "sva-emu test a.toml --log sva-emu.db").out, "In the control");
  EXPECT_EQ(sql("SELECT policies = 'none' FROM runs"), "1\n0");
}

TEST_F(Cases, AnEchoSatisfiesNothing) {
  const std::string script = "[[script]]\nwait = 'ready'\ntype = \"echo done\\n\\u0004\"\n";
  write_case("ready.toml", "echo", script + "[expect]\noutput = 'ready'\nforbidden = 'done'");
  write_case("done.toml", "echo", script + "[expect]\noutput = 'done'");
  expect_status(0, "sva-emu test ready.toml --compare-engines");
  EXPECT_CONTAINS(expect_status(1, "sva-emu test done.toml").out, "only as the echo");
}

TEST_F(Cases, ACaseTimesOut) {
  write("a.toml", "timeout = 0.2\nguest.kernel = 'kernels/spin.elf'\nexpect.forbidden = 'x'");
  EXPECT_CONTAINS(expect_status(1, "sva-emu test a.toml").out, "3 (timeout), not 0");
}

TEST_F(Cases, ASignalEndsTheRunAndLeavesNothingBehind) {
  write_case("a.toml", "spin", "[expect]\nexit = 3");
  expect_status(3,
                "mkdir tmp; TMPDIR=tmp sva-emu test a.toml a.toml &"
                "until grep -qs spinning tmp/*/console; do sleep 0.05; done; kill $!; wait $!");
  EXPECT_TRUE(fs::is_empty(folder_ / "tmp"));
}

TEST_F(Cases, BadInputGives2) {
  write_case("good.toml", "hello", "[expect]\nexit = 0");
  write("typo.toml", "\ncpuz = 2");
  write("kernel.toml", "guest.kernel = 'good.toml'\nexpect.exit = 0");
  expect_refusal("sva-emu test", "name a test case");
  expect_refusal("sva-emu test missing.toml", "missing.toml");
  expect_refusal("sva-emu test good.toml typo.toml", "typo.toml:2: unknown key 'cpuz'");
  expect_refusal("sva-emu test --junit good.toml kernel.toml", "not overwritten");
  expect_status(2, "sva-emu test kernel.toml");
  expect_refusal("sva-emu demo patch-syscal", "did you mean 'patch-syscall'?");
  expect_refusal("sva-emu bench --workload bzip", "did you mean 'bzip2'?");
  expect_refusal("sva-emu bench --suite frok", "did you mean 'fork'?");
  expect_refusal("sva-emu bench --contenders kvm", "there is no contender 'kvm'");
  expect_refusal("sva-emu bench --workload bzip2 --probes", "--probes is for the suite");
}

TEST_F(Cases, AnInstalledProgramFindsItsDemosAndFailsOneThatStopsNothing) {
  const std::string program = "root" SVA_BINDIR "/sva-emu";
  const std::string data = "root" SVA_PKGDATADIR;
  expect_status(0, "install -D $(command -v sva-emu) " + program);
  expect_refusal(program + " demo", "the demo guest is in neither");

  expect_status(0, "mkdir -p " + data + "/{demo,demos}; touch " + data + "/demo/initrd");
  write(data + "/demos/idle.toml", "description = 'Does nothing'\nguest.kernel = '" +
                                       (folder_ / "kernels/hello.elf").string() +
                                       "'\ncontrol.output = 'hello'\nexpect.violations.rule = 'r'");
  EXPECT_CONTAINS(expect_status(0, program + " demo --list").out, "Does nothing");
  EXPECT_CONTAINS(expect_status(1, program + " demo idle").out, "FAIL idle");
}

}  // namespace
}  // namespace tools
