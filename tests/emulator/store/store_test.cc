#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sqlite3.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <functional>
#include <map>
#include <sstream>
#include <string>
#include <vector>

#include "emulator/store/format.h"
#include "emulator/store/log_reader.h"
#include "emulator/store/run_log.h"
#include "emulator/store/utf8.h"
#include "tests/emulator/store/format_1.h"

namespace emulator::store {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;
using testing::ThrowsMessage;

RunStart a_start() {
  return {.command = "sva-emu", .policies = "mmu", .seed = "7", .full_seed = "07"};
}

Violation a_violation() {
  return {.instruction = 500,
          .cpu = 1,
          .policy = "mmu",
          .rule = "code-write",
          .action = Action::kDenied,
          .count = 3,
          .rip = cpu::Virtual(0xffffffffc0001010),
          .symbol = "poke+0x10",
          .pid = 81,
          .process = "insmod",
          .address = cpu::Virtual(0xffffffff81000040),
          .physical = cpu::Physical(0x1000040),
          .detail = "wrote 1 byte"};
}

pid_t start_child(const std::function<bool()>& body) {
  const pid_t child = fork();
  if (child != 0) return child;
  try {
    _exit(body() ? 0 : 1);
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    _exit(2);
  }
}

int wait_for(pid_t child) {
  int status = 0;
  waitpid(child, &status, 0);
  return status;
}

class StoreTest : public testing::Test {
 protected:
  void SetUp() override {
    std::string name = fs::temp_directory_path() / "store-test-XXXXXX";
    folder_ = mkdtemp(name.data());
    file_ = folder_ / "a log?#%.db";
  }
  void TearDown() override {
    fs::permissions(folder_, fs::perms::owner_all);
    fs::remove_all(folder_);
  }

  // As any other SQLite client sees the file.
  std::string sql(const std::string& script) const {
    sqlite3* connection = nullptr;
    sqlite3_open(file_.c_str(), &connection);
    std::string result;
    const auto collect = [](void* into, int count, char** values, char** /*names*/) {
      for (const char* value : std::span(values, count)) {
        *static_cast<std::string*>(into) += std::string(value != nullptr ? value : "NULL") + "|";
      }
      return 0;
    };
    EXPECT_EQ(sqlite3_exec(connection, script.c_str(), collect, &result, nullptr), SQLITE_OK);
    sqlite3_close(connection);
    return result;
  }

  std::map<fs::path, std::string> folder_contents() const {
    std::map<fs::path, std::string> contents;
    for (const auto& entry : fs::directory_iterator(folder_)) {
      contents[entry] = (std::ostringstream() << std::ifstream(entry.path()).rdbuf()).str();
    }
    return contents;
  }

  void expect_refused(const std::string& cause) const {
    const auto before = folder_contents();
    EXPECT_THAT([&] { RunLog(file_, a_start()); }, ThrowsMessage<BadLog>(HasSubstr(cause)));
    EXPECT_THAT([&] { LogReader(file_).violations(); }, ThrowsMessage<BadLog>(HasSubstr(cause)));
    EXPECT_TRUE(folder_contents() == before);
  }

  void log_a_violation_and_get_killed() const {
    const int status = wait_for(start_child([&] {
      RunLog log(file_, a_start());
      log.add_violation(a_violation());
      return raise(SIGKILL) == 0;
    }));
    ASSERT_TRUE(WIFSIGNALED(status));
  }

  void expect_one_violation_without_write_permission() const {
    for (const auto& entry : fs::directory_iterator(folder_)) chmod(entry.path().c_str(), 0444);
    chmod(folder_.c_str(), 0555);
    const pid_t reader = start_child([&] {
      constexpr uid_t kNobody = 65534;
      if (geteuid() == 0 && setuid(kNobody) != 0) return false;
      return LogReader(file_).violations().size() == 1;
    });
    EXPECT_EQ(wait_for(reader), 0);
  }

  fs::path folder_;
  fs::path file_;
};

TEST_F(StoreTest, OtherClientsSeeTheDocumentedColumns) {
  RunLog log(file_, a_start());
  log.add_armed("mmu", 100);
  log.set_count(log.add_violation(a_violation()), 9);
  log.add_violation({.policy = "p", .rule = "r", .action = Action::kAudited});
  log.add_measurement({.instruction = 6, .path = "/x", .algorithm = "a", .digest = "d"});
  log.finish({.instructions = 900, .state_digest = "ab", .exit_reason = "poweroff"});

  EXPECT_EQ(sql("SELECT id, command, policies, seed, instructions, state_digest, exit_reason,"
                " datetime(started) IS NOT NULL FROM runs"),
            "1|sva-emu|mmu|7|900|ab|poweroff|1|");
  EXPECT_EQ(sql("SELECT run_id, policy, instruction FROM armed"), "1|mmu|100|");
  EXPECT_EQ(sql("SELECT id, run_id, instruction, cpu, policy, rule, action, count, rip, symbol,"
                " pid, process, address, physical, detail FROM violations"),
            "1|1|500|1|mmu|code-write|denied|9|0xffffffffc0001010|poke+0x10|81|insmod|"
            "0xffffffff81000040|0x1000040|wrote 1 byte|"
            "2|1|0|0|p|r|audited|1|0x0|NULL|NULL|NULL|NULL|NULL|NULL|");
  EXPECT_EQ(sql("SELECT id, run_id, instruction, pid, path, algorithm, digest FROM measurements"),
            "1|1|6|NULL|/x|a|d|");
}

TEST_F(StoreTest, AFormat1LogIsReadAndGainsARun) {
  sql(kFormat1Log);
  RunLog(file_, a_start()).add_violation({.policy = "other"});

  const LogReader reader(file_);
  ASSERT_EQ(reader.runs().size(), 2U);
  EXPECT_EQ(reader.runs()[0].end.value_or(RunEnd()).exit_reason, "poweroff");
  EXPECT_EQ(reader.runs()[0].start.guest_start_time, 1735689600);
  EXPECT_FALSE(reader.runs()[1].end);
  ASSERT_EQ(reader.violations().size(), 2U);
  EXPECT_EQ(reader.violations()[0].violation, a_violation());
  EXPECT_EQ(reader.violations()[1].run, RunId{2});
  EXPECT_EQ(reader.inputs(RunId{1}).at(0).bytes, "ls\n");
}

TEST_F(StoreTest, AFormat1RecordingIsRead) {
  sql(kFormat1Log);
  const LogReader reader(file_);
  const Recipe recipe = reader.recipe(RunId{1});
  EXPECT_EQ(recipe.settings.at("cpus"), "2");
  EXPECT_EQ(as_text(*recipe.files.at("kernel").contents), "kernel");
  EXPECT_EQ(recipe.files.at("guest").path + recipe.files.at("guest").digest, "/dabcd");
  EXPECT_EQ(reader.runs().at(0).reached, 700U);
  EXPECT_EQ(reader.unarmed(RunId{1}).at(0), (Unarmed{.policy = "cfi", .reason = "no symbols"}));
  EXPECT_EQ(reader.digests(RunId{1}).at(0), (StateDigests{900, true, {{"ram", "ef01"}}}));
  std::string replaced;
  reader.replaced_blocks(RunId{1}, "/d", [&](std::uint64_t offset, ByteView blocks) {
    replaced += std::to_string(offset).append(as_text(blocks));
  });
  EXPECT_EQ(replaced, "4096old");
}

TEST_F(StoreTest, ABurstOfFramesKeepsItsPlaceInTheJournal) {
  const JournalEntry frame = {.kind = JournalEntry::Kind::kNetworkFrame, .bytes = "frame"};
  const JournalEntry key = {.bytes = "key"};
  RunLog log(file_, a_start());
  for (const JournalEntry& entry : {frame, key, frame, frame}) log.append(entry);
  log.end_burst();
  EXPECT_EQ(LogReader(file_).inputs(log.id()), (std::vector{frame, key, frame, frame}));
}

TEST_F(StoreTest, JournalEntriesComeBackByRun) {
  const std::vector<JournalEntry> entries = {
      {.position = 5, .time = cpu::Time(9), .bytes = std::string("\0\xff", 2)},
      {.position = 6, .kind = JournalEntry::Kind::kStop}};
  RunLog first(file_, a_start());
  const RunLog second(file_, a_start());
  for (const JournalEntry& entry : entries) first.append(entry);
  EXPECT_EQ(LogReader(file_).inputs(first.id()), entries);
  EXPECT_TRUE(LogReader(file_).inputs(second.id()).empty());
}

TEST_F(StoreTest, FiltersCombine) {
  RunLog log(file_, a_start());
  log.add_violation({.policy = "a", .rule = "x", .process = "it's"});
  log.add_violation({.policy = "a", .rule = "y"});
  log.add_violation({.policy = "b", .rule = "y"});
  const LogReader reader(file_);
  EXPECT_EQ(reader.violations({.policy = "a"}).size(), 2U);
  EXPECT_EQ(reader.violations({.policy = "a", .rule = "y"}).size(), 1U);
  EXPECT_EQ(reader.violations({.process = "it's"}).size(), 1U);
  EXPECT_EQ(reader.violations({.run = RunId{2}}).size(), 0U);
}

TEST_F(StoreTest, EveryFileIsPrivateAndOnlyOneIsLeft) {
  const mode_t mask = umask(0);
  std::ofstream(file_).close();  // as mktemp leaves it, but open to all
  for (const fs::path& file : {file_, folder_ / "new.db"}) {
    const RunLog log(file, a_start());
    for (const char* suffix : {"", "-wal", "-shm"}) {
      EXPECT_EQ(fs::status(file.string() + suffix).permissions(), fs::perms{0600}) << suffix;
    }
  }
  umask(mask);
  EXPECT_EQ(LogReader(file_).runs().size(), 1U);
  EXPECT_EQ(folder_contents().size(), 2U);
}

TEST_F(StoreTest, AReaderInATransactionDoesNotHoldUpTheRun) {
  RunLog log(file_, a_start());
  const auto reader = open_to_read(file_);
  reader->run_script("BEGIN; SELECT * FROM runs");
  log.add_violation(a_violation());
  EXPECT_EQ(LogReader(file_).violations().size(), 1U);
}

TEST_F(StoreTest, ProcessesCreateAndAppendAtOnce) {
  std::vector<pid_t> children(6);
  for (pid_t& child : children) {
    child = start_child([&] {
      for (int run = 0; run < 5; ++run) {
        RunLog log(file_, a_start());
        for (int row = 0; row < 10; ++row) log.add_violation(a_violation());
      }
      return true;
    });
  }
  for (const pid_t child : children) EXPECT_EQ(wait_for(child), 0);
  EXPECT_EQ(sql("SELECT count(DISTINCT run_id), count(*) FROM violations"), "30|300|");
}

TEST_F(StoreTest, RowsSurviveSigkill) {
  log_a_violation_and_get_killed();
  EXPECT_EQ(LogReader(file_).violations().at(0).violation, a_violation());
  EXPECT_EQ(RunLog(file_, a_start()).id(), RunId{2});
}

TEST_F(StoreTest, AFullDiskIsAFailureAndLosesNothing) {
  RunLog(file_, a_start()).add_violation(a_violation());
  const pid_t writer = start_child([&] {
    const rlimit limit = {.rlim_cur = 200'000, .rlim_max = 200'000};
    if (signal(SIGXFSZ, SIG_IGN) == SIG_ERR || setrlimit(RLIMIT_FSIZE, &limit) != 0) return false;
    RunLog log(file_, a_start());
    std::size_t written = 1;
    try {
      for (; written < 10'000; ++written) log.add_violation(a_violation());
    } catch (const LogFailure&) {
      return LogReader(file_).violations().size() == written;
    }
    return false;
  });
  EXPECT_EQ(wait_for(writer), 0);
}

TEST_F(StoreTest, ReadsAFinishedLogInAReadOnlyFolder) {
  RunLog(file_, a_start()).add_violation(a_violation());
  expect_one_violation_without_write_permission();
}

TEST_F(StoreTest, ReadsAKilledRunInAReadOnlyFolder) {
  log_a_violation_and_get_killed();
  expect_one_violation_without_write_permission();
}

TEST_F(StoreTest, ReadsAKilledRunThatWasCopiedWithoutItsIndex) {
  log_a_violation_and_get_killed();
  ASSERT_TRUE(fs::remove(file_.string() + "-shm"));
  expect_one_violation_without_write_permission();
}

TEST_F(StoreTest, ReadsAWriteAheadLogWithoutSideFilesInAReadOnlyFolder) {
  sql(std::string(kFormat1Log) + "PRAGMA journal_mode = WAL");
  expect_one_violation_without_write_permission();
}

TEST_F(StoreTest, RefusesText) {
  std::ofstream(file_) << "x";
  expect_refused("is not an sva-emu log");
}

TEST_F(StoreTest, RefusesAnotherProgramsDatabase) {
  sql("PRAGMA journal_mode = WAL; PRAGMA user_version = 1; CREATE TABLE runs (id)");
  expect_refused("is not an sva-emu log");
}

TEST_F(StoreTest, RefusesANewerLog) {
  sql(std::string(kFormat1Log) + "PRAGMA user_version = 1000");
  expect_refused("newer sva-emu");
}

TEST_F(StoreTest, RefusesATruncatedLog) {
  sql(kFormat1Log);
  fs::resize_file(file_, 5000);
  expect_refused("damaged");
}

TEST_F(StoreTest, ReadingCreatesNothingAndAMissingFolderIsAFailure) {
  EXPECT_THROW(LogReader{file_}, BadLog);
  EXPECT_THROW(RunLog(folder_ / "missing" / "log.db", a_start()), LogFailure);
  EXPECT_THROW(RunLog(folder_, a_start()), BadLog);
  EXPECT_TRUE(fs::is_empty(folder_));
}

TEST_F(StoreTest, MigrationIsAllOrNothing) {
  sql(kFormat1Log);
  std::vector migrations(released_migrations().begin(), released_migrations().end());
  migrations.push_back("ALTER TABLE runs ADD COLUMN note TEXT DEFAULT 'added'");
  migrations.push_back("not SQL");
  const auto before = folder_contents();
  EXPECT_THROW(open_to_write(file_, migrations), BadLog);
  EXPECT_TRUE(folder_contents() == before);

  migrations.pop_back();
  open_to_write(file_, migrations);
  EXPECT_EQ(sql("SELECT seed, note FROM runs; PRAGMA user_version"),
            "7|added|" + std::to_string(migrations.size()) + "|");
}

TEST_F(StoreTest, GuestTextStaysText) {
  RunLog(file_, a_start()).add_violation({.process = std::string("');\0DROP\xff", 9)});
  EXPECT_EQ(sql("SELECT process FROM violations"), "');\\x00DROP\\xff|");
}

TEST(Utf8, KeepsCharactersAndSpellsOutTheRest) {
  EXPECT_EQ(as_utf8("a\u00e9\u20ac\U0001f600"), "a\u00e9\u20ac\U0001f600");
  EXPECT_EQ(as_utf8("\xc0\xaf"), R"(\xc0\xaf)");                  // too long
  EXPECT_EQ(as_utf8("\xed\xa0\x80"), R"(\xed\xa0\x80)");          // a surrogate
  EXPECT_EQ(as_utf8("\xf4\x90\x80\x80"), R"(\xf4\x90\x80\x80)");  // beyond Unicode
  EXPECT_EQ(as_utf8("\xe2\x82"), R"(\xe2\x82)");                  // cut short
  EXPECT_EQ(as_utf8("\xc3("), R"(\xc3()");
}

}  // namespace
}  // namespace emulator::store
