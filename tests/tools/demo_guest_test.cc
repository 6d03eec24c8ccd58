// End to end, on Linux. A boot takes seconds, so most tests begin with a snapshot.
#include <string>

#include "tests/tools/product.h"
#include "tools/text.h"

namespace tools {
namespace {

class DemoGuest : public ProductTest {
 protected:
  // Gives the start of a command line for a guest that runs the script.
  std::string guest_running(const std::string& script) const {
    expect_status(0, "mkdir -p share");
    write("share/script", script);
    write("keys", "mount-share; sh /share/script; poweroff -f\n");
    return "sva-emu --restore booted.snap --share share <keys ";
  }
};

constexpr const char* kAttack = "insmod /modules/patch_syscall.ko; echo carried on\n";

TEST_F(DemoGuest, ACleanBootLogsNothing) {
  const Result result = expect_status(
      0, R"(printf 'echo $((6 * 7))th\npoweroff\n' | sva-emu --kernel vmlinuz --initrd initrd)");
  EXPECT_CONTAINS(result.out, "Linux version");
  EXPECT_CONTAINS(result.out, "42th");
  EXPECT_CONTAINS(result.err, "policy mmu armed at instruction");
  EXPECT_EQ(sql("SELECT count(*) FROM armed WHERE policy IN ('mmu', 'cfi', 'iommu')"), "3");
  EXPECT_EQ(sql("SELECT count(*) FROM violations"), "0");
}

TEST_F(DemoGuest, AnAuditedViolationGives1) {
  const Result result = expect_status(1, guest_running(kAttack) + "--audit");
  EXPECT_CONTAINS(result.out, "carried on");
  EXPECT_CONTAINS(result.err, "violation 1: mmu code-write audited at patch_syscall_init");
  EXPECT_EQ(sql("SELECT DISTINCT action, process, pid > 1 FROM violations"), "audited|insmod|1");
}

TEST_F(DemoGuest, StopsAtTheFirstViolationIfAsked) {
  const Result result = expect_status(1, guest_running(kAttack) + "--stop-on-violation");
  EXPECT_FALSE(contains(result.out, "carried on"));
  EXPECT_EQ(sql("SELECT exit_reason, count FROM runs, violations"), "violation|1");
}

TEST_F(DemoGuest, APrintedViolationCanBeReadAtOnceAndSurvivesSigkill) {
  const Result result = expect_status(
      0, "mkfifo messages; " + guest_running(kAttack + std::string("while :; do :; done\n")) +
             ">/dev/null 2>messages & exec <messages; grep -q -m 1 'violation 1:';"
             "sva-emu log sva-emu.db; kill -KILL $!; wait $!; test $? = 137");
  EXPECT_CONTAINS(result.out, "code-write denied");
  EXPECT_CONTAINS(expect_status(0, "sva-emu log sva-emu.db").out, "code-write denied");
}

TEST_F(DemoGuest, APanicGives3EvenAfterAViolation) {
  expect_status(3, guest_running(kAttack + std::string("echo c >/proc/sysrq-trigger\n")));
  EXPECT_EQ(sql("SELECT DISTINCT exit_reason, rule FROM runs, violations"), "panic|code-write");
}

TEST_F(DemoGuest, EveryDemoWorksUnprotectedAndIsStopped) {
  const std::string out = expect_status(0, "sva-emu demo --all").out;
  EXPECT_CONTAINS(out, "getppid() now returns 4242");
  EXPECT_CONTAINS(out, "symbol = " + sql("SELECT symbol FROM violations WHERE id = 1"));
  const std::size_t demos = split(trim(expect_status(0, "sva-emu demo --list").out), '\n').size();
  // All but cache-channel, whose attack breaks no rule.
  EXPECT_EQ(sql("SELECT count(DISTINCT run_id) FROM violations WHERE action = 'denied'"),
            std::to_string(demos - 1));
}

TEST_F(DemoGuest, TheEnginesAgreeOnAScriptWithAddedFiles) {
  expect_status(0, R"(printf '#!/bin/sh\necho "tool got $1"\n' >tool; chmod +x tool)");
  expect_status(0, "ln -s bin link; { cat initrd; echo link | cpio -o -H newc; } >linked");
  write("case.toml", R"(
    guest.initrd = "linked"
    script = [{ wait = "guest# ", type = "/opt/new/tool x; /bin/tool y\n" },
              { wait = "guest# ", type = "poweroff\n" }]
    files = { "/opt/new/tool" = "tool", "/link/tool" = "tool" }
    expect.output = ["tool got x", "tool got y"])");
  expect_status(0, "sva-emu test case.toml --compare-engines");
}

TEST_F(DemoGuest, TheEnginesAgreeOnTwoCpusAndAnUnexpectedViolationFails) {
  write("case.toml", R"toml(
    cpus = 2
    commands = ["for i in 1 2; do sample-text 100000 | bzip2 | sha256sum & done; wait",
                "false", "echo status $? on $(nproc)", "insmod /modules/patch_syscall.ko"]
    expect = { output = "status 1 on 2", exit = 1 })toml");
  // A difference between the engines would give 4.
  const std::string out = expect_status(1, "sva-emu test case.toml --compare-engines").out;
  EXPECT_CONTAINS(out, "unexpected violation 1: mmu code-write");
  EXPECT_FALSE(contains(out, "never printed")) << out;
}

// Only that it runs and checks its output: no figure is judged.
TEST_F(DemoGuest, TheBenchmarkRuns) {
  const std::string out =
      expect_status(0, "sva-emu bench --workload bzip2 --scale 0.01 --repeats 1").out;
  EXPECT_CONTAINS(out, "\nbzip2 ");
  EXPECT_CONTAINS(
      expect_status(0, "sva-emu bench --cost cfi --workload syscalls --scale 0.01 --repeats 1").out,
      "\nsyscalls ");
}

TEST_F(DemoGuest, TheSuiteChecksEveryWorkload) {
  write("mine.sh", "run() { echo 1 >output; }\ncheck() { grep 2 output; echo unreached; }\n");
  // The user's workload comes last, so the others have passed.
  const Result result = expect_status(4,
                                      "sva-emu bench --contenders cold --mitigations off "
                                      "--scale 0.01 --repeats 1 --suite all --script mine.sh");
  EXPECT_CONTAINS(result.err, "floating-point: cold ");
  EXPECT_CONTAINS(result.err, "cold got mine wrong");
}

}  // namespace
}  // namespace tools
