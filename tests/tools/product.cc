#include "tests/tools/product.h"

#include <fmt/core.h>
#include <sys/wait.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>

#include "tools/text.h"

namespace tools {
namespace {

namespace fs = std::filesystem;

// This program is in its tests/tools.
fs::path build_folder() {
  return fs::read_symlink("/proc/self/exe").parent_path().parent_path().parent_path();
}

}  // namespace

ProductTest::ProductTest() {
  fs::create_symlink(build_folder() / "tests/bare-metal", folder_ / "kernels");
  for (const char* image : {"vmlinuz", "initrd"}) {
    fs::create_symlink(build_folder() / "guest-images/demo" / image, folder_ / image);
  }
  fs::create_symlink(build_folder() / "tests/examples", folder_ / "examples");
  fs::create_symlink(build_folder() / "tests/booted.snap", folder_ / "booted.snap");
}

void ProductTest::TearDown() {
  if (!replays_at_end_ || HasFailure() || !fs::exists(folder_ / "sva-emu.db")) return;
  // `test` and `demo` replay their own runs, and say so if they differ.
  const std::string runs =
      sql("SELECT id FROM runs WHERE replay_of IS NULL AND id IN (SELECT run_id FROM settings)"
          " AND command NOT LIKE 'sva-emu test %' AND command NOT LIKE 'sva-emu demo%'");
  for (const std::string& run : split(runs, '\n')) {
    if (run.empty()) continue;
    // With the test's own cache, if it made one.
    expect_status(0, fmt::format("[ ! -d sva-emu ] || export XDG_CACHE_HOME=$PWD; "
                                 "sva-emu replay sva-emu.db --run {} {}",
                                 run, replay_options_));
  }
}

Result ProductTest::shell(const std::string& command) const {
  // The limit only keeps a hang from holding up the other tests.
  const std::string line = fmt::format(
      "cd {} && PATH={}:$PATH SVA_EMU_REPLAY=1 SVA_EMU_BOOTS={} timeout -k 5 1500 bash -c {} "
      "</dev/null >.out 2>.err",
      for_shell(folder_.path().string()), for_shell(build_folder().string()),
      for_shell((build_folder() / "tests/boots").string()), for_shell(command));
  const int status = std::system(line.c_str());
  return {.status = WIFEXITED(status) ? WEXITSTATUS(status) : -1,
          .out = read(".out"),
          .err = read(".err")};
}

Result ProductTest::expect_status(int status, const std::string& command) const {
  Result result = shell(command);
  EXPECT_EQ(result.status, status) << command << '\n' << result.out << result.err;
  return result;
}

void ProductTest::expect_refusal(const std::string& command, std::string_view cause) const {
  const Result result = expect_status(2, command);
  EXPECT_EQ(result.out, "") << command;
  EXPECT_EQ(std::ranges::count(result.err, '\n'), 1) << result.err;
  EXPECT_CONTAINS(result.err, cause);
}

std::string ProductTest::sql(const std::string& query) const {
  return std::string(trim(expect_status(0, "sqlite3 sva-emu.db " + for_shell(query)).out));
}

void ProductTest::write(std::string_view name, std::string_view contents) const {
  write_file(folder_ / name, contents);
}

std::string ProductTest::read(std::string_view name) const {
  return read_file(folder_ / name);
}

bool contains(std::string_view text, std::string_view part) {
  return text.find(part) != std::string_view::npos;
}

}  // namespace tools
