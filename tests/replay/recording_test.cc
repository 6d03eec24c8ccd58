// sva-emu replay, end to end.
#include <filesystem>
#include <string>

#include "tests/tools/product.h"
#include "tools/text.h"

namespace tools {
namespace {

namespace fs = std::filesystem;

class Recording : public ProductTest {
 protected:
  Recording() {
    write("keys", "typed\r\x04");
    write("attack",
          "echo be'fo're; insmod /modules/patch_syscall.ko; echo parent $(exec sh -c 'echo $PPID');"
          " poweroff -f\n");
    expect_status(0, "cp kernels/../emulator/boot_disk.img disk");
  }

  void spoil(const std::string& statement) {
    sql(statement);
    replays_at_end_ = false;
  }
};

constexpr const char* kEcho = "sva-emu --kernel kernels/echo.elf <keys ";
constexpr const char* kReplay = "sva-emu replay sva-emu.db ";

TEST_F(Recording, EveryBareMetalKernelReplaysOnTheOtherEngine) {
  const fs::path sources = fs::path(TEST_SOURCES) / "bare-metal/kernels";
  for (const auto& source : fs::directory_iterator(sources)) {
    const std::string kernel = source.path().stem();
    const Result run =
        expect_status(0, "sva-emu --engine interp --memory 32M --kernel kernels/" + kernel +
                             (kernel == "four_cpus" ? ".elf --cpus 4" : ".elf"));
    EXPECT_EQ(expect_status(0, kReplay).out, run.out) << kernel;
  }
  EXPECT_NE(sql("SELECT count(*) FROM runs"), "0");
  replay_options_ = "--engine interp";
}

TEST_F(Recording, TheLogAloneIsEnoughAndIsLeftAsItIs) {
  const Result run = expect_status(
      0, "cp kernels/echo.elf own.elf; sva-emu --kernel own.elf --initrd <(echo piped) <keys");
  expect_status(0, "echo rebuilt >own.elf; mkdir far; cp sva-emu.db far/moved.db");
  const Result replay = expect_status(0, "cd far; sva-emu replay moved.db");
  EXPECT_EQ(replay.out, run.out);
  EXPECT_CONTAINS(replay.err, "own.elf has changed, so the log's copy is used");
  EXPECT_CONTAINS(replay.err, sql("SELECT state_digest FROM runs"));
  EXPECT_TRUE(read("far/moved.db") == read("sva-emu.db"));
}

TEST_F(Recording, RunsShareWhatTheirFilesHaveInCommon) {
  const std::string run = "sva-emu --kernel kernels/hello.elf --initrd ";
  expect_status(0, "head -c 6000000 vmlinuz >first;" + run + "first");
  const std::uintmax_t size = fs::file_size(folder_ / "sva-emu.db");
  expect_status(0, "{ echo shifted; cat first; } >second;" + run + "second &&" + run + "first");
  EXPECT_LT(fs::file_size(folder_ / "sva-emu.db"), size + size / 8);
}

TEST_F(Recording, NoRecordKeepsNothingAndChangesNothing) {
  expect_status(0, kEcho + std::string("--seed 1 --no-record"));
  EXPECT_EQ(sql("SELECT (SELECT count(*) FROM inputs) + (SELECT count(*) FROM pieces)"), "0");
  expect_refusal(kReplay, "--no-record");
  expect_status(0, kEcho + std::string("--seed 1"));
  EXPECT_EQ(sql("SELECT count(DISTINCT state_digest) FROM runs"), "1");
}

TEST_F(Recording, MistakesAreNamed) {
  expect_status(0, kEcho);
  const std::string replay = kReplay;
  expect_refusal("sva-emu replay", "name one log");
  expect_refusal("sva-emu replay missing.db", "missing.db");
  expect_refusal("sva-emu replay keys", "not an sva-emu log");
  expect_refusal(replay + "--run 2", "has no run 2");
  expect_refusal(replay + "--to-violation 1", "has no violation 1");
  expect_refusal(replay + "--to-violation 1 --to-instruction 1", "cannot be combined");
  expect_refusal(replay + "--to-instruction 999999999999 --policy mmu", "the run goes from 0 to");
  expect_refusal(replay + "--policy nonsense", "no policy 'nonsense'");
  expect_refusal(replay + "--audit", "--audit needs --live");
  expect_refusal(replay + "--live", "stop earlier");
  expect_refusal(replay + "--image missing", "missing");
  EXPECT_EQ(sql("SELECT count(*) FROM runs"), "1");
}

TEST_F(Recording, AChangedOrMissingImageIsNamedAndCanBePointedAt) {
  const Result run = expect_status(0, "sva-emu --guest disk <keys");
  expect_status(0, "cp disk old; printf x | dd of=disk bs=1 seek=999999 conv=notrunc");
  expect_refusal(kReplay, "/disk, which sva-emu.db needs, has changed; name a file");
  expect_status(0, "mv disk new");
  expect_refusal(kReplay, "/disk, which sva-emu.db needs, is missing");
  expect_refusal(kReplay + std::string("--image new"), "no --image has its old contents");
  replay_options_ = "--image new --image old";
  EXPECT_EQ(expect_status(0, kReplay + replay_options_).out, run.out);
  expect_status(0, "mkdir far; cp old far/disk; cp sva-emu.db far; sva-emu replay far/sva-emu.db");
}

TEST_F(Recording, AChangedBackingFileIsNoticed) {
  expect_status(0, "qemu-img create -f qcow2 -b disk -F raw top; sva-emu --guest top <keys");
  expect_status(0, kReplay);
  expect_status(0, "printf x | dd of=disk bs=1 seek=999999 conv=notrunc");
  expect_refusal(kReplay, "/top, which sva-emu.db needs, has changed");
  replays_at_end_ = false;
}

TEST_F(Recording, WritesThroughToAnImageAreUndoneForEveryEarlierRun) {
  std::vector<std::string> consoles = {expect_status(0, "sva-emu --guest disk <keys").out};
  for (const std::string word : {"first", "second"}) {
    write("keys", word + "\r");
    consoles.push_back(expect_status(0, "sva-emu --guest ./disk --write-through <keys").out);
  }
  const std::string written = read("disk");
  EXPECT_CONTAINS(written, "second");
  for (std::size_t run = 1; run <= consoles.size(); ++run) {
    EXPECT_EQ(expect_status(0, kReplay + ("--run " + std::to_string(run))).out, consoles[run - 1]);
  }
  write("keys", "third\r");
  EXPECT_CONTAINS(expect_status(0, kReplay + std::string("--to-instruction 1 --live <keys")).out,
                  "firsttype:third");
  EXPECT_TRUE(read("disk") == written);
}

TEST_F(Recording, DivergenceNamesItsRangeAndComponent) {
  expect_status(0, kEcho);
  spoil("UPDATE inputs SET data = CAST('T' || substr(data, 2) AS BLOB) WHERE id = 1");
  const std::string err = expect_status(4, kReplay).err;
  EXPECT_CONTAINS(err, "diverged between instructions 0 and " +
                           with_commas(std::stoull(sql("SELECT instructions FROM runs"))));
  EXPECT_CONTAINS(err, "the state differs in: console-output\n");

  spoil("DELETE FROM inputs");
  EXPECT_CONTAINS(expect_status(4, kReplay).err, "the recorded run ended at instruction");
}

TEST_F(Recording, DivergenceIsCaughtOnTheWay) {
  expect_status(3,
                "sva-emu --kernel kernels/spin.elf & until [ \"$(sqlite3 sva-emu.db 'SELECT"
                " count(DISTINCT instruction) > 2 FROM digests')\" = 1 ]; do sleep 0.1; done;"
                "kill $!; wait $!");
  spoil("UPDATE digests SET digest = '' WHERE instruction = 500000000 AND component = 'ram'");
  EXPECT_CONTAINS(expect_status(4, kReplay).err,
                  "between instructions 250,000,000 and 500,000,000: the state differs in: ram\n");
}

TEST_F(Recording, AnotherRevisionOrADamagedLogIsRefused) {
  expect_status(0, kEcho + std::string("--policy default"));
  spoil("INSERT INTO settings VALUES (1, 'wings', '2')");
  expect_refusal(kReplay, "no setting 'wings'");
  spoil("UPDATE settings SET value = '999' WHERE name = 'policy.1.revision'");
  expect_refusal(kReplay, "revision 999 of the policy mmu");
  spoil("UPDATE settings SET value = '999' WHERE name = 'machine-revision'");
  expect_refusal(kReplay, "revision 999 of the machine");
  spoil("UPDATE pieces SET data = substr(data, 2)");
  expect_refusal(kReplay, "is damaged");
}

TEST_F(Recording, WhatCouldNotArmIsLogged) {
  expect_status(0, kEcho);
  EXPECT_EQ(sql("SELECT rule IS NULL, reason LIKE 'no 64-bit kernel%' FROM unarmed"
                " WHERE policy = 'mmu'"),
            "1|1");
  expect_status(4, kReplay + std::string("--policy mmu"));
}

TEST_F(Recording, AKilledRunReplaysUpToItsLastInput) {
  expect_status(137,
                "mkfifo in; sva-emu --kernel kernels/echo.elf <>in >out & printf one >in;"
                "until grep -q one out; do sleep 0.02; done; printf 'two' >in;"
                "until grep -q two out; do sleep 0.02; done; printf . >in;"
                "until grep -qF . out; do sleep 0.02; done; kill -KILL $!; wait $!");
  const Result replay = expect_status(0, kReplay);
  EXPECT_CONTAINS(replay.out, "onetwo");
  EXPECT_CONTAINS(replay.err, "has no proper end");
}

TEST_F(Recording, AFullDiskKeepsEveryPrintedViolationAndReplays) {
  write("flood", "insmod /modules/patch_syscall.ko\n" + std::string(200000, '\n'));
  // The console goes through a pipe, because the limit holds for every file.
  const Result run = expect_status(
      4, "set -o pipefail; (ulimit -f 600; sva-emu --restore booted.snap <flood) | cat");
  EXPECT_CONTAINS(run.err, "cannot write the log");
  EXPECT_CONTAINS(run.err, "violation 1: mmu code-write denied");
  EXPECT_CONTAINS(expect_status(0, "sva-emu log").out, "violation 1: mmu code-write denied");
  const Result replay = expect_status(0, kReplay);
  EXPECT_CONTAINS(replay.err, "violation 1: mmu code-write denied");
  EXPECT_CONTAINS(replay.out, "patch_syscall: loading");
  EXPECT_TRUE(run.out.starts_with(replay.out));
}

TEST_F(Recording, ObserversFindWhatAnUnprotectedRunDid) {
  const Result run = expect_status(0, "sva-emu --restore booted.snap --policy none <attack");
  EXPECT_CONTAINS(run.out, "parent 4242");
  const Result replay = expect_status(1, kReplay + std::string("--policy mmu"));
  EXPECT_EQ(replay.out, run.out);
  EXPECT_CONTAINS(replay.err, "mmu code-write audited");
  EXPECT_EQ(sql("SELECT id, policies, replay_of FROM runs"), "1|none|\n2|mmu|1");
  EXPECT_EQ(sql("SELECT count(DISTINCT state_digest) FROM runs"), "1");
  EXPECT_EQ(sql("SELECT DISTINCT run_id, action FROM violations"), "2|audited");
  EXPECT_EQ(sql("SELECT run_id, policy FROM armed"), "2|mmu");
  EXPECT_CONTAINS(expect_status(0, "sva-emu log --runs").out, "a replay of run 1, policy mmu");

  EXPECT_FALSE(contains(expect_status(0, kReplay).err, "audited"));
  EXPECT_CONTAINS(expect_status(0, kReplay + std::string("--run 2")).err, "violation 1: mmu");
  const Result part = expect_status(0, kReplay + std::string("--to-violation 1"));
  EXPECT_CONTAINS(part.out, "before");
  EXPECT_FALSE(contains(part.out, "parent 4242"));
  EXPECT_CONTAINS(
      part.err,
      "up to instruction " +
          with_commas(std::stoull(sql("SELECT instruction FROM violations WHERE id = 1"))));
}

TEST_F(Recording, GoingLiveChangesWhatHappensAndIsRecordedToo) {
  const Result denied = expect_status(1, "sva-emu --restore booted.snap --policy mmu <attack");
  EXPECT_FALSE(contains(denied.out, "parent 4242"));
  const Result live =
      expect_status(0, kReplay + std::string("--to-violation 1 --live --policy none"));
  EXPECT_CONTAINS(live.out, "before");
  EXPECT_CONTAINS(live.out, "parent 4242");
  const Result again = expect_status(0, kReplay);
  EXPECT_CONTAINS(again.out, "parent 4242");
  EXPECT_TRUE(live.out.ends_with(again.out));

  expect_status(1, kReplay + std::string("--to-violation 1 --live"));
  EXPECT_EQ(sql("SELECT count(DISTINCT state_digest) FROM runs WHERE id IN (1, 3)"), "1");
}

TEST_F(Recording, ACaseFailsIfItsReplayDiffers) {
  write("case.toml", "guest.kernel = 'kernels/hello.elf'\nexpect.output = 'hello'");
  const std::string test = "sva-emu test case.toml --replay --log sva-emu.db";
  expect_status(0, test);
  // The next run's last digest of the clock is there already, and wrong.
  spoil(
      "ALTER TABLE digests RENAME TO old; CREATE TABLE digests (run_id, instruction, at_end,"
      " component, digest, UNIQUE (run_id, at_end, component) ON CONFLICT IGNORE);"
      " INSERT INTO digests SELECT run_id + 1, instruction, at_end, component, '' FROM old"
      " WHERE at_end AND component = 'clock'");
  EXPECT_CONTAINS(expect_status(4, test).out, "the state differs in: clock");
}

}  // namespace
}  // namespace tools
