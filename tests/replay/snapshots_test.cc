// --save and --restore, end to end.
#include <filesystem>
#include <string>

#include "tests/tools/product.h"

namespace tools {
namespace {

namespace fs = std::filesystem;

class Snapshot : public ProductTest {
 protected:
  Snapshot() {
    write("keys", "typed\r\x04");
    expect_status(0, "cp kernels/../emulator/boot_disk.img disk");
  }

  void save_echo() const {
    expect_status(0, "sva-emu --kernel kernels/echo.elf --save a.snap --save-on ready");
  }
};

TEST_F(Snapshot, SavingAndRestoringEqualsRunningStraight) {
  const std::string run = "sva-emu --kernel kernels/four_cpus.elf --cpus 4 --seed 1 --share empty ";
  const Result straight = expect_status(0, "mkdir empty;" + run);
  const Result first = expect_status(0, run + "--save a.snap --save-on PASS");
  const Result second = expect_status(0, "sva-emu --restore a.snap --engine interp");
  EXPECT_EQ(first.out + second.out, straight.out);
  EXPECT_EQ(sql("SELECT exit_reason FROM runs"), "poweroff\nsaved\npoweroff");
  EXPECT_EQ(sql("SELECT count(DISTINCT instructions || state_digest) FROM runs WHERE id != 2"),
            "1");
  EXPECT_EQ(fs::status(folder_ / "a.snap").permissions(),
            fs::perms::owner_read | fs::perms::owner_write);
}

TEST_F(Snapshot, AStoppedRunOrReplayIsSavedButAnEndedOneIsNot) {
  expect_status(3, "sva-emu --kernel kernels/echo.elf --save a.snap --timeout 0.3");
  EXPECT_TRUE(expect_status(0, "sva-emu --restore a.snap <keys").out.ends_with("typed\r"));
  expect_status(0, "sva-emu replay sva-emu.db --run 1 --to-instruction 1 --save b.snap");
  EXPECT_EQ(expect_status(0, "sva-emu --restore b.snap <keys").out, "ready\ntyped\r");

  const std::string hello = "sva-emu --kernel kernels/hello.elf --save c.snap";
  EXPECT_CONTAINS(expect_status(3, hello).err, "the guest has ended");
  EXPECT_CONTAINS(expect_status(3, hello + " --save-on bye").err, "never printed 'bye'");
  EXPECT_FALSE(fs::exists(folder_ / "c.snap"));
}

TEST_F(Snapshot, MistakesAreNamedBeforeAnythingRuns) {
  save_echo();
  const std::string echo = "sva-emu --kernel kernels/echo.elf ";
  expect_refusal(echo + "--save-on x", "--save-on needs --save");
  expect_refusal(echo + "--save b.snap --incremental", "needs a snapshot from --restore");
  expect_refusal(echo + "--save no/such.snap", "no/such.snap cannot be written");
  expect_refusal(echo + "--save keys", "keys is not a snapshot, so it is not overwritten");
  expect_refusal(echo + "--save same --log same", "both the log and the snapshot");
  expect_refusal("sva-emu --guest disk --write-through --save b.snap", "cannot be saved");
  expect_refusal("sva-emu --restore missing", "missing");
  expect_refusal("sva-emu --restore keys", "not an sva-emu snapshot");
  expect_refusal("sva-emu --restore a.snap --cpus 2", "cannot be combined with --cpus");
  expect_refusal("sva-emu --restore a.snap --net user", "without --net");
  expect_refusal("sva-emu --restore a.snap --save ./a.snap", "another name");
  EXPECT_EQ(sql("SELECT count(*) FROM runs"), "1");
}

TEST_F(Snapshot, DamageAnywhereIsRefused) {
  save_echo();
  const std::string whole = read("a.snap");
  for (std::size_t at = 0; at < whole.size(); at += whole.size() / 12) {
    write("cut.snap", whole.substr(0, at));
    expect_refusal("sva-emu --restore cut.snap", "cut.snap");
    std::string damaged = whole;
    damaged.replace(at, 4, "????");
    write("damaged.snap", damaged);
    expect_refusal("sva-emu --restore damaged.snap", "damaged.snap");
  }
  std::string newer = whole;
  newer[12] = 2;
  write("newer.snap", newer);
  expect_refusal("sva-emu --restore newer.snap", "format 2");
  EXPECT_EQ(sql("SELECT count(*) FROM runs"), "1");
}

TEST_F(Snapshot, ADiskIsKnownByItsContentsAndItsWritesAreKept) {
  expect_status(0, "sva-emu --guest disk --save a.snap --save-on typed <keys");
  expect_status(0, "cp disk old; printf x | dd of=disk bs=1 seek=999999 conv=notrunc");
  expect_refusal("sva-emu --restore a.snap", "/disk, which a.snap needs, has changed");
  expect_status(0, "sva-emu --restore a.snap --image old");
  EXPECT_EQ(sql("SELECT count(DISTINCT digest), count(*) FROM digests WHERE component = 'disk-0'"),
            "2|4");
  replay_options_ = "--image old";
}

TEST_F(Snapshot, LinuxTakesANewShareAndIncrementsStack) {
  expect_status(0, "mkdir one two; echo first >one/file; echo second >two/file");
  write("copy", "mount-share; cp /share/file /kept; echo do'n'e\n");
  write("show",
        "mount-share; echo $(cat /kept /share/file); insmod /modules/patch_syscall.ko;"
        "poweroff -f\n");
  expect_status(0,
                "cp booted.snap a.snap; sva-emu --restore a.snap --share one --save b.snap"
                " --save-on done --incremental <copy");
  EXPECT_LT(fs::file_size(folder_ / "b.snap"), fs::file_size(folder_ / "a.snap") / 4);
  const Result result = expect_status(1, "sva-emu --restore b.snap --share two <show");
  EXPECT_CONTAINS(result.out, "first second");
  EXPECT_CONTAINS(result.err, "mmu code-write denied");

  expect_status(0, "rm -r one two; mv a.snap moved.snap");
  expect_refusal("sva-emu --restore b.snap", "/a.snap, which b.snap needs, is missing");
  replay_options_ = "--image moved.snap --engine interp";
}

TEST_F(Snapshot, CasesShareAKeptBoot) {
  expect_status(0, R"(printf '#!/bin/sh\necho "tool got $1"\n' >tool; chmod +x tool)");
  write("case.toml", R"(
    policies = ["mmu"]
    files = { "/opt/new/a tool" = "tool" }
    commands = ["'/opt/new/a tool' x"]
    expect.output = ["Linux version", "tool got x"])");
  expect_status(0, "sva-emu test case.toml case.toml --log sva-emu.db");
  EXPECT_EQ(sql("SELECT count(*), count(DISTINCT digest) FROM files WHERE name = 'snapshot'"),
            "2|1");
  EXPECT_EQ(sql("SELECT count(DISTINCT state_digest) FROM runs"), "1");
}

}  // namespace
}  // namespace tools
