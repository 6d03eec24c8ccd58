// Files that are not our log, logs of other versions, and hostile ones, through the real program.
#include <fmt/core.h>

#include <filesystem>
#include <string>

#include "emulator/machine.h"
#include "emulator/store/format.h"
#include "tests/tools/product.h"

namespace tools {
namespace {

class ForeignLogs : public ProductTest {
 protected:
  ForeignLogs() {
    replays_at_end_ = false;
    write("case.toml",
          "policies = ['none']\nguest.kernel = 'kernels/hello.elf'\nexpect.output = 'ello'");
    std::filesystem::create_directory(folder_ / "logs");
  }

  static std::string sample(std::size_t format) {
    return fmt::format(TEST_SOURCES "/emulator/store/logs/format-{}.db", format);
  }
  void copy_sample(std::size_t format, const std::string& to) const {
    write(to, read_file(sample(format)));
  }

  // Of logs/it.
  void expect_refused(std::string_view cause, bool by_writers = true) const {
    const std::string look = "stat -c '%n %a %y' logs/*; sha256sum logs/*";
    const std::string before = shell(look).out;
    for (const char* command :
         {"log logs/it", "log logs/it --runs", "replay logs/it", "explain logs/it 1",
          "explain logs/it --physical 0", "report logs/it -o logs/page.html"}) {
      expect_refusal(fmt::format("sva-emu {}", command), cause);
    }
    expect_status(2, "sva-emu allowlist logs/it --run 1");
    for (const char* command : {"--kernel kernels/hello.elf", "test case.toml", "demo"}) {
      if (!by_writers) break;
      const Result result =
          expect_status(2, fmt::format("SVA_EMU_BOOTS= sva-emu {} --log logs/it", command));
      EXPECT_CONTAINS(result.out + result.err, cause);
    }
    EXPECT_EQ(shell(look).out, before);
  }
};

TEST_F(ForeignLogs, GarbageIsRefused) {
  expect_status(0, "head -c 20000 vmlinuz >logs/it");
  expect_refused("logs/it is not an sva-emu log");
}

// A run takes one, so that mktemp can make its log.
TEST_F(ForeignLogs, AnEmptyFileIsNotRead) {
  write("logs/it", "");
  expect_refused("logs/it is not an sva-emu log", /*by_writers=*/false);
}

// Opening it in the usual way would fold its write-ahead log in.
TEST_F(ForeignLogs, AnotherProgramsDatabaseIsRefused) {
  expect_status(0,
                "sqlite3 live 'PRAGMA journal_mode = WAL; PRAGMA user_version = 1;"
                " CREATE TABLE runs (id)' '.shell cp live logs/it; cp live-wal logs/it-wal'");
  expect_refused("logs/it is not an sva-emu log");
}

TEST_F(ForeignLogs, ANewerLogIsRefused) {
  copy_sample(1, "logs/it");
  expect_status(0, "sqlite3 logs/it 'PRAGMA user_version = 1000; PRAGMA journal_mode = WAL'");
  expect_refused("logs/it is from a newer sva-emu (format 1000");
  expect_refusal("sva-emu allowlist logs/it", "newer sva-emu");
}

TEST_F(ForeignLogs, ALogCannotMakeUsRunItsOwnQueries) {
  copy_sample(1, "sva-emu.db");
  const std::string endless = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i FROM n)";
  sql(
      fmt::format("CREATE TRIGGER stall AFTER INSERT ON runs BEGIN"
                  " SELECT ({} SELECT count(*) FROM n); END",
                  endless));
  expect_status(0, "timeout -s KILL 60 sva-emu --kernel kernels/hello.elf --policy none");
  sql(
      fmt::format("ALTER TABLE violations RENAME TO real; CREATE VIEW violations AS"
                  " {} SELECT real.* FROM n, real WHERE i = 0",
                  endless));
  expect_refusal("timeout -s KILL 60 sva-emu log sva-emu.db", "is damaged");
}

TEST_F(ForeignLogs, TheSampleOfEachFormatOpensWhole) {
  for (std::size_t format = 1; format <= emulator::store::released_migrations().size(); ++format) {
    SCOPED_TRACE(sample(format));
    ASSERT_TRUE(std::filesystem::exists(sample(format))) << "`make sample-log` adds it";
    copy_sample(format, "sva-emu.db");
    const std::string listing = expect_status(0, "sva-emu log sva-emu.db --json").out;
    EXPECT_CONTAINS(listing, "[patch_syscall]");
    EXPECT_CONTAINS(expect_status(0, "sva-emu log sva-emu.db --runs").out, "poweroff");
    EXPECT_CONTAINS(expect_status(0, "sva-emu allowlist sva-emu.db").out, "busybox");
    expect_status(0, "sva-emu report sva-emu.db -o page.html");
    EXPECT_CONTAINS(read("page.html"), "[patch_syscall]");
    EXPECT_CONTAINS(read("page.html"), "rule root-table of mmu was only audited");

    const std::string replay = "sva-emu replay sva-emu.db --run 1 --engine interp";
    const std::string revision = sql("SELECT machine_revision FROM runs WHERE id = 1");
    if (revision == std::to_string(emulator::kMachineRevision)) {
      EXPECT_EQ(expect_status(0, replay).out, "a sample\n");
    } else {
      expect_refusal(replay, "was made with revision " + revision + " of the machine");
    }
    EXPECT_TRUE(read("sva-emu.db") == read_file(sample(format))) << "reading changes nothing";

    expect_status(0, "sva-emu --kernel kernels/hello.elf --policy none");
    EXPECT_EQ(expect_status(0, "sva-emu log sva-emu.db --json").out, listing);
  }
}

}  // namespace
}  // namespace tools
