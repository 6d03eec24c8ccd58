// Runs side by side, and `sva-emu log` across what they leave.
#include <fmt/core.h>

#include <filesystem>

#include "emulator/store/run_log.h"
#include "tests/tools/product.h"

namespace tools {
namespace {

class SideBySide : public ProductTest {
 protected:
  SideBySide() { replays_at_end_ = false; }

  // Job N's stderr is left in said.N.
  void expect_all_succeed(int jobs, const std::string& command) const {
    expect_status(0, fmt::format("for job in $(seq {}); do {} 2>said.$job & jobs+=($!); done; "
                                 "for job in ${{jobs[@]}}; do wait $job || failed=1; done; "
                                 "cat said.*; exit ${{failed:-0}}",
                                 jobs, command));
  }
};

TEST_F(SideBySide, RunsShareANewLogAndANewCacheAndLeaveNoTemporaryFile) {
  expect_status(0, "mkdir tmp");
  expect_all_succeed(12,
                     "XDG_CACHE_HOME=$PWD TMPDIR=$PWD/tmp sva-emu "
                     "--kernel kernels/self_modifying.elf --memory 32M --policy none --seed $job");
  EXPECT_EQ(sql("SELECT count(DISTINCT seed) FROM runs WHERE exit_reason = 'poweroff'"), "12");
  EXPECT_EQ(sql("PRAGMA integrity_check"), "ok");
  EXPECT_EQ(expect_status(0, "grep -ho 'as run [0-9]*' said.* | sort -u | wc -l").out, "12\n");
  EXPECT_EQ(expect_status(0, "find tmp -mindepth 1; find . -name 'draft-*'").out, "");
  expect_status(0, "XDG_CACHE_HOME=$PWD sva-emu replay sva-emu.db --run 7");
}

TEST_F(SideBySide, ALogInUseIsNotSharedWithAnotherRun) {
  expect_status(0, "mkdir in; echo mine >in/notes-wal");
  const std::string run = "sva-emu --kernel kernels/hello.elf --policy none --share in";
  const std::string shares = "SELECT count(DISTINCT digest) FROM files WHERE name = 'share'";
  expect_status(0, run);
  const emulator::store::RunLog in_use(folder_ / "in/other.db", {});
  ASSERT_TRUE(std::filesystem::exists(folder_ / "in/other.db-wal"));
  expect_status(0, run);
  EXPECT_EQ(sql(shares), "1");
  expect_status(0, "rm in/notes-wal; " + run);
  EXPECT_EQ(sql(shares), "2");
}

TEST_F(SideBySide, EachRunGetsPortsOfItsOwn) {
  // With no GDB, each waits and keeps its ports.
  write("ports", R"(
    for job in 1 2 3; do
      sva-emu --kernel kernels/hello.elf --gdb 0 --net user,forward=0:22,forward=0:80 2>said.$job &
      until grep -qs GDB said.$job; do kill -0 $! || exit 1; sleep 0.05; done
    done
    for port in $(sed -n 's/.*forwarding 127.0.0.1:\([0-9]*\) .*/\1/p' said.*); do
      : </dev/tcp/127.0.0.1/$port && echo open
    done
    kill $(jobs -p); wait)");
  EXPECT_EQ(expect_status(0, "bash ports | grep -c open").out, "6\n");
  EXPECT_EQ(expect_status(0, "grep -ho '127.0.0.1:[0-9]*' said.* | sort -u | wc -l").out, "9\n");
  EXPECT_CONTAINS(read("said.1"), " to the guest's port 80\n");
}

class ManyLogs : public ProductTest {
 protected:
  ManyLogs() {
    std::filesystem::create_directories(folder_ / "logs/deeper");
    add_log("logs/a.db", "first");
    add_log("logs/deeper/=b,\x1b", "second");
    write("logs/console.txt", "not a log");
  }

  void add_log(std::string_view name, const std::string& rule) const {
    emulator::store::RunLog log(folder_ / name, {});
    log.add_violation({.policy = "mmu", .rule = rule});
    log.add_measurement({.path = "/bin/" + rule, .algorithm = "sha256", .digest = "00"});
    log.finish({.instructions = 5, .state_digest = "", .exit_reason = rule});
  }

  // Of each object that `sva-emu log --json` prints, as sqlite3 parses them.
  std::string json_values(int status, const std::string& arguments, const std::string& key) const {
    expect_status(status, "sva-emu log --json >rows.json " + arguments);
    return expect_status(0, fmt::format("sqlite3 :memory: \"SELECT value->>'{}' FROM "
                                        "json_each(CAST(readfile('rows.json') AS TEXT))\"",
                                        key))
        .out;
  }
};

TEST_F(ManyLogs, EachRowNamesItsLogInEveryFormat) {
  const std::string lines = expect_status(0, "sva-emu log logs").out;
  EXPECT_CONTAINS(lines, "\nlogs/a.db:   violation 1: mmu first");
  EXPECT_CONTAINS(lines, "\nlogs/deeper/=b,\\x1b:   violation 1: mmu second");
  EXPECT_EQ(expect_status(0, "cd logs/deeper; sva-emu log ../a.db =* --csv | cut -c -17").out,
            "log,id,run_id,ins\n../a.db,1,1,0,0,m\n\"'=b,\\x1b\",1,1,0,\n");
  for (const std::string table : {"logs", "logs --runs", "logs --measurements"}) {
    EXPECT_EQ(json_values(0, table, "log"), "logs/a.db\nlogs/deeper/=b,\x1b\n") << table;
  }
  EXPECT_EQ(json_values(0, "logs --runs", "exit_reason"), "first\nsecond\n");
  EXPECT_EQ(json_values(0, "logs --measurements", "path"), "/bin/first\n/bin/second\n");
  EXPECT_EQ(json_values(0, "logs --rule second", "rule"), "second\n");
  EXPECT_EQ(json_values(0, "logs/a.db --with-log", "log"), "logs/a.db\n");
  EXPECT_EQ(json_values(0, "logs/a.db", "log"), "\n");
}

TEST_F(ManyLogs, BadOnesAreNamedAndLoseNoOther) {
  expect_status(0, "echo text >logs/0.db; head -c 5000 logs/a.db >logs/cut.db; mkdir empty");
  EXPECT_EQ(json_values(2, "missing.db logs empty", "rule"), "first\nsecond\n");
  const std::string said = expect_status(2, "sva-emu log missing.db logs empty").err;
  for (const char* cause : {"missing.db: No such file", "logs/0.db is not an sva-emu log",
                            "logs/cut.db is damaged", "there are no logs in empty"}) {
    EXPECT_CONTAINS(said, cause);
  }
  expect_refusal("sva-emu log empty --csv", "there are no logs in empty");
  expect_refusal("sva-emu log logs --ima-ng", "takes one log");
}

TEST_F(ManyLogs, ThereMayBeMoreThanCanBeOpenAtOnce) {
  for (int copy = 0; copy < 300; ++copy) {
    std::filesystem::create_hard_link(folder_ / "logs/a.db", folder_ / fmt::format("{}.db", copy));
  }
  EXPECT_EQ(expect_status(0, "ulimit -n 20; sva-emu log *.db --csv | sort -u | wc -l").out,
            "301\n");
  EXPECT_CONTAINS(expect_status(0, "sva-emu log *.db --rule other").err,
                  "no such violations in 300 logs (300 runs)");
}

}  // namespace
}  // namespace tools
