// The emulator measures, in the demo guest. The demos show each denial.
#include <fmt/core.h>

#include "tests/tools/integrity/integrity_fixture.h"
#include "tools/text.h"

namespace tools {
namespace {

class Measuring : public IntegrityTest {
 protected:
  std::string host_digest(const std::string& command, const std::string& tool = "sha256") const {
    return std::string(
        trim(expect_status(0, command + " | " + tool + "sum | cut -d ' ' -f 1").out));
  }
  std::string digests_of(const std::string& path) const {
    return sql("SELECT digest FROM measurements WHERE path = '" + path + "' ORDER BY id");
  }
};

TEST_F(Measuring, DigestsEqualThoseOfTheGuestsImaAndEvmctlReadsTheList) {
  replay_options_ = "--engine interp";
  const Result result = expect_status(
      0,
      guest_running("mount -t securityfs none /sys/kernel/security; cd /sys/kernel/security/ima\n"
                    "printf 'measure func=%s\\n' BPRM_CHECK MMAP_CHECK MODULE_CHECK >policy\n"
                    "echo | bzip2 | sha256sum; insmod /modules/harmless.ko\n"
                    "cp /bin/use-file '/tmp/a b'; '/tmp/a b' map /bin/sample-text\n"
                    "cat ascii_runtime_measurements\n") +
          "--policy mmu,cfi,integrity | tr -d '\\r' | tee console");
  EXPECT_EQ(sql("SELECT DISTINCT verdict FROM measurements"), "measured");
  EXPECT_EQ(sql("SELECT purpose, process FROM measurements WHERE path LIKE '%.ko'"),
            "module|insmod");
  const std::string pairs = "awk '$1 == 10 && $5 != \"boot_aggregate\" { print $4, $5 }' | sort -u";
  expect_status(0, fmt::format("<console {0} >theirs; sva-emu log --ima-ng | {0} >ours", pairs));
  EXPECT_GE(split(read("theirs"), '\n').size(), 10U) << result.out;
  EXPECT_EQ(expect_status(0, "comm -23 theirs ours").out, "");

  const std::string aggregate = sql("SELECT aggregate FROM measurements ORDER BY id DESC LIMIT 1");
  EXPECT_CONTAINS(result.err, "aggregate " + aggregate);
  const auto evmctl = [this](const std::string& value) {
    return shell(
        fmt::format("sva-emu log --ima-ng-binary >list; for i in $(seq -w 0 23); do echo PCR-$i: "
                    "$([ $i = 10 ] && echo {} || printf %064d 0); done >pcrs;"
                    "evmctl -v ima_measurement --pcrs sha256,pcrs list 2>&1",
                    value));
  };
  const Result checked = evmctl(aggregate);
  EXPECT_EQ(checked.status, 0) << checked.out;
  EXPECT_CONTAINS(checked.out, expect_status(0, "sva-emu log --ima-ng | tail -n 1").out);
  EXPECT_NE(evmctl(host_digest("echo")).status, 0);
}

TEST_F(Measuring, EveryKindOfChangeEndsADigest) {
  replays_at_end_ = false;
  expect_status(0, guest_running(R"(
    map() { use-file map f; use-file map f; }
    printf aa >f; map
    printf bb 1<>f; map
    use-file flip f; map
    truncate -s 1 f; map
    exec 3>>f; map; printf c >&3; map; exec 3>&-
    rm f; printf dd >f; map
    )") + "--policy integrity");
  std::vector<std::string> expected;
  for (const std::string contents : {"aa", "bb", "'b\\235'", "b", "bc", "dd"}) {
    expected.push_back(host_digest("printf " + contents));
  }
  EXPECT_EQ(digests_of("/tmp/f"), join(expected, "\n"));
}

TEST_F(Measuring, AFileIsReadOnlyOnce) {
  replays_at_end_ = false;
  expect_status(0, "head -c 8000000 /dev/zero >share/large");
  const auto steps = [this](int uses) {
    expect_status(0, guest_running(fmt::format(
                         "for i in $(seq {}); do use-file map /share/large; done", uses)) +
                         "--policy integrity");
    return std::stoll(sql("SELECT instructions FROM runs ORDER BY id DESC LIMIT 1"));
  };
  const auto none = steps(0);
  const auto one = steps(1);
  EXPECT_GT(one - none, 8'000'000);
  EXPECT_LT(steps(2) - one, 4'000'000);
}

TEST_F(Measuring, TheOtherAlgorithms) {
  replays_at_end_ = false;
  expect_status(0, "seq 100000 >share/numbers");
  for (const std::string name : {"sha1", "sha512"}) {
    expect_status(0, guest_running("use-file map /share/numbers") + "--digest " + name);
    EXPECT_EQ(
        sql("SELECT digest FROM measurements WHERE path = '/share/numbers' AND algorithm = '" +
            name + "'"),
        host_digest("cat share/numbers", name));
  }
}

TEST_F(Measuring, OpensAreSelectedByPathOrOwner) {
  const Result result = expect_status(1, guest_running(R"(
    for name in plain a.conf owned target; do echo "text of $name" >$name; done
    chown 7 owned; ln -s /tmp/target /etc/link; mkdir /etc/inner; mount -t tmpfs none /etc/inner
    echo text of inner >/etc/inner/f; cd /etc; cat inner/f; cd /tmp
    cat plain a.conf owned /tmp/../etc/link /etc/group /proc/version
    exec 3<>new.conf && echo created; grep -c . /proc/$$/status >/dev/null
    )") + "--allowlist allowlist --measure /etc/ --measure '*.conf' --measure /proc "
          "--measure-owner 7");
  for (const char* text : {"text of plain", "root:x:0:", "Linux version", "created"}) {
    EXPECT_CONTAINS(result.out, text);
  }
  EXPECT_EQ(sql("SELECT path FROM measurements WHERE verdict = 'denied'"),
            "/etc/inner/f\n/tmp/a.conf\n/tmp/owned\n/tmp/target");
  EXPECT_EQ(sql("SELECT DISTINCT rule FROM violations"), "unlisted-file");
  EXPECT_FALSE(contains(result.out, "text of owned"));
  EXPECT_CONTAINS(result.err, "changed-code could not arm: programs were running");
}

TEST_F(Measuring, MprotectAndTheLoaderAreRefusedWithAnError) {
  replays_at_end_ = false;
  const Result result = expect_status(1, guest_running(R"(
    use-file protect /bin/bzip2 && echo listed
    echo >other; use-file protect other
    cp /lib64/ld-* loader; echo >>loader; ln -sf /tmp/loader /lib64/ld-linux-x86-64.so.2
    /bin/bzip2 --help; echo status $?; echo o >/proc/sysrq-trigger; read -t 9 _ </dev/ptmx
    )") + "--allowlist allowlist");
  EXPECT_CONTAINS(result.out, "listed");
  EXPECT_CONTAINS(result.out, "mprotect: Permission denied");
  EXPECT_CONTAINS(result.out, "status 126");
  EXPECT_EQ(sql("SELECT rule FROM violations"), "unlisted-library\nunlisted-program");
}

// The loop lets the JIT stitch the hooks, which then test for themselves whether to stop.
TEST_F(Measuring, APersonalityThatMakesReadingImplyRunningIsRefusedToo) {
  replay_options_ = "--engine interp";
  const Result result = expect_status(1, guest_running(R"(
    for _ in $(seq 40); do use-file imply /bin/bzip2; done
    echo >other; use-file imply other
    )") + "--allowlist allowlist");
  EXPECT_CONTAINS(result.out, "mprotect: Permission denied");
  EXPECT_CONTAINS(result.out, "mmap: Permission denied");
  EXPECT_EQ(sql("SELECT path FROM measurements WHERE verdict = 'denied'"), "/tmp/other");
}

// A file that has a writer is read at each use, so one call must get past two such.
TEST_F(Measuring, MprotectReadsWithTheMemoryMapUnlocked) {
  const std::string script = R"(
    echo a >a; echo b >b; exec 3>>a 4>>b; use-file protect a b a /bin/bzip2 && echo all four
    exec 3>&- 4>&-; mkdir own; mount -t tmpfs none own; echo c >own/c; use-file protect own/c
    umount own && echo no reference is left
    truncate -s 1000G huge; timeout -s KILL 0.1 use-file protect-aside huge)";
  const Result result = expect_status(0, guest_running(script) + "--policy cfi,integrity");
  for (const char* text : {"all four", "no reference is left", "mmap came first"}) {
    EXPECT_CONTAINS(result.out, text);
  }
  EXPECT_EQ(sql("SELECT path FROM measurements WHERE path LIKE '/tmp/%' OR path LIKE '%bzip2'"),
            "/tmp/a\n/tmp/b\n/bin/bzip2\n/tmp/own/c");
}

TEST_F(Measuring, AnAuditDeniesNothingAndItsLogMakesAnAllowlist) {
  const std::string run = guest_running("printf '#!/bin/sh\\necho $((6*7))th' >s; chmod +x s; ./s");
  EXPECT_CONTAINS(expect_status(1, run + "--allowlist allowlist --audit").out, "42th");
  EXPECT_EQ(sql("SELECT path FROM measurements WHERE verdict = 'audited'"), "/tmp/s");
  expect_status(0, "sva-emu allowlist sva-emu.db -o learnt");
  EXPECT_CONTAINS(expect_status(0, run + "--allowlist learnt").out, "42th");
  expect_status(1, run + "--allowlist allowlist");
  expect_status(1, "sva-emu allowlist sva-emu.db | grep /tmp/s");
  EXPECT_CONTAINS(expect_status(0, "sva-emu log --measurements --json --run 3").out,
                  R"("verdict": "denied", "purpose": "program")");
  expect_status(0, "rm learnt; sva-emu replay sva-emu.db --run 2");
  replays_at_end_ = false;
}

TEST_F(Measuring, ASnapshotInTheMiddleOfAReadingGoesOnUnderAnyPolicy) {
  replays_at_end_ = false;
  expect_status(0, "seq 1000000 >share/large");
  expect_status(
      0, guest_running("use-file protect /share/large && echo mapped") + "--policy cfi,integrity");
  expect_status(
      0, "sva-emu replay sva-emu.db --save middle.snap --to-instruction " +
             sql("SELECT instruction - 3000000 FROM measurements WHERE path = '/share/large'"));
  for (const std::string options : {"", "--policy cfi", "--digest sha1"}) {
    EXPECT_CONTAINS(expect_status(0, "sva-emu --restore middle.snap " + options).out, "mapped");
  }
  EXPECT_EQ(sql("SELECT count(DISTINCT state_digest) FROM runs WHERE id <= 2"), "1");
  const std::string digest = host_digest("cat share/large");
  EXPECT_EQ(digests_of("/share/large"),
            digest + "\n" + digest + "\n" + host_digest("cat share/large", "sha1"));
}

TEST_F(Measuring, AKilledProcessStopsReading) {
  replays_at_end_ = false;
  const std::string script =
      "truncate -s 1000G huge; timeout -s KILL 0.02 use-file map huge; echo status $?";
  EXPECT_CONTAINS(expect_status(0, guest_running(script) + "--policy integrity").out, "status 137");
  EXPECT_EQ(digests_of("/tmp/huge"), "");
}

TEST_F(Measuring, ItCannotBeAddedToAReplay) {
  replays_at_end_ = false;
  expect_status(0, guest_running(""));
  expect_refusal("sva-emu replay sva-emu.db --policy integrity", "--live");
}

TEST_F(Measuring, CodeThatNoFileHadIsCaughtAtItsFirstFetchOnBothEngines) {
  write("case.toml", R"(
    policies = "integrity"
    commands = ["cp /bin/use-file /tmp/copy; use-file change /tmp/copy", "use-file generate"]
    integrity = { allowlist = "allowlist", measure = ["/etc", "*.sh"] }
    [expect]
    forbidden = "4242"
    violations = [{ rule = "changed-code" }, { rule = "anonymous-code" }]
    [control]
    output = ["4242", "4242"])");
  expect_status(0, "sva-emu test case.toml && sva-emu test case.toml --engine interp");
}

// The files are on a disk, so that readings sleep. A wrong digest would be a violation.
TEST_F(Measuring, ReadingsSurviveSleepPreemptionSignalsAndOtherCpus) {
  expect_status(
      0,
      "for i in 1 2 3 4 5; do seq $i 100000 >share/$i; done; sva-emu allowlist share -o more;"
      "/sbin/mke2fs -q -t ext4 -d share disk 16M");
  write("case.toml", R"toml(
    policies = "mmu,cfi"
    cpus = 3
    commands = [
      "mount /dev/vda /mnt; cd /mnt; use-file map-direct 1 && echo direct",
      "forget() { touch ?; sync; echo 1 >/proc/sys/vm/drop_caches; }",
      "work() { for _ in 1 2 3; do forget; use-file map-together ? ? || echo failed; done; }",
      "work & work & work; wait; cd /; umount /mnt && echo done on $(nproc)"]
    guest = { disks = "disk", append = "console=ttyS0 cryptomgr.notests preempt=full" }
    integrity.allowlist = ["allowlist", "more"]
    expect = { output = ["direct", "done on 3"], forbidden = ["\nfailed", "BUG", "WARNING"] })toml");
  expect_status(0, "SVA_EMU_BOOTS= sva-emu test case.toml");
}

}  // namespace
}  // namespace tools
