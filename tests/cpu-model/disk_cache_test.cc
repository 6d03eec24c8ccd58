// Compiled code on disk: what is kept, what is refused, and that guests cannot tell.
#include "cpu-model/jit/disk_cache.h"

#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <thread>

#include "tests/cpu-model/guest_code.h"
#include "tests/cpu-model/test_machine.h"

namespace cpu::test {
namespace {

namespace fs = std::filesystem;
using Contents = std::vector<std::byte>;

Contents filled(std::size_t size, int value) {
  return Contents(size, static_cast<std::byte>(value));
}

class CodeOnDisk : public testing::Test {
 protected:
  ~CodeOnDisk() override { fs::remove_all(folder_); }

  std::vector<fs::path> files() const { return {fs::directory_iterator(folder_), {}}; }
  static void flip_byte(const fs::path& path, std::streamoff at) {
    std::fstream file(path);
    const int old = file.seekg(at).get();
    file.seekp(at).put(static_cast<char>(old ^ 1));
  }

  struct Run {
    EngineStatistics statistics;
    Registers registers;
  };
  // A loop that calls into another page, at `address` and with the step that is given.
  Run run_loop(std::uint64_t address, std::uint8_t step, Engine engine = Engine::kJit) const {
    TestMachine machine({.engine = engine, .wait_for_compiler = true, .cache_folder = folder_});
    machine.store(address, GUEST_CODE(R"(
      mov $4000000, %ecx
   1: call .+0x1000-5; rol $3, %rax; xor %rcx, %rax; dec %ecx; jnz 1b; hlt)"));
    machine.store(address + 0x1000, Bytes{0x48, 0x83, 0xc0, step, 0xc3});  // add, ret
    machine.start(address);
    EXPECT_TRUE(machine.run(100'000'000));
    return {machine.processors().statistics(), machine.registers()};
  }

  const fs::path folder_ = fs::path(testing::TempDir()) / ("code-" + std::to_string(getpid()));
  const Contents key_ = filled(3, 1);
};

TEST_F(CodeOnDisk, IsFoundByItsOwnKeyAlone) {
  DiskCache(folder_).keep(key_, filled(100, 7));
  EXPECT_EQ(DiskCache(folder_).find(key_), filled(100, 7));
  const fs::path first = files().at(0);
  DiskCache(folder_).keep(filled(3, 2), filled(100, 8));
  for (const fs::path& other : files()) {
    if (other != first) fs::copy_file(first, other, fs::copy_options::overwrite_existing);
  }
  EXPECT_EQ(DiskCache(folder_).find(filled(3, 2)), std::nullopt);
}

TEST_F(CodeOnDisk, IsIgnoredWhenDamagedOrCutShortOrOpenToOthers) {
  DiskCache cache(folder_);
  cache.keep(key_, filled(40, 7));
  const fs::path file = files().at(0);
  const auto size = static_cast<std::streamoff>(fs::file_size(file));
  for (std::streamoff at = 0; at < size; ++at) {
    flip_byte(file, at);
    EXPECT_EQ(cache.find(key_), std::nullopt) << at;
    flip_byte(file, at);
  }
  fs::permissions(file, fs::perms::group_write, fs::perm_options::add);
  EXPECT_EQ(cache.find(key_), std::nullopt);
  fs::permissions(file, fs::perms::group_write, fs::perm_options::remove);
  ASSERT_NE(cache.find(key_), std::nullopt);
  for (std::streamoff shorter = size - 1; shorter >= 0; --shorter) {
    fs::resize_file(file, shorter);
    EXPECT_EQ(cache.find(key_), std::nullopt) << shorter;
  }
}

TEST_F(CodeOnDisk, IsWholeWhileOthersWriteIt) {
  DiskCache(folder_).keep(key_, filled(1, 1));
  std::vector<std::jthread> writers;
  for (const int value : {2, 3}) {
    writers.emplace_back([&, value] {
      DiskCache own(folder_);
      for (int round = 0; round < 200; ++round) own.keep(key_, filled(value * 30'000, value));
    });
  }
  for (int round = 0; round < 400; ++round) {
    const Contents found = DiskCache(folder_).find(key_).value_or(Contents());
    ASSERT_TRUE(found == filled(1, 1) || found == filled(60'000, 2) || found == filled(90'000, 3));
  }
}

TEST_F(CodeOnDisk, StaysWithinItsBoundByDroppingWhatWasUsedLongestAgo) {
  constexpr std::uint64_t kBound = 1 << 20;
  DiskCache cache(folder_, kBound);
  for (int n = 0; n < 200; ++n) {
    cache.keep(filled(1, n), filled(20'000, n));
    ASSERT_NE(cache.find(filled(1, 0)), std::nullopt);
    std::uint64_t total = 0;
    for (const fs::path& file : files()) {
      total += fs::file_size(file);
      fs::last_write_time(file, fs::last_write_time(file) - std::chrono::minutes(1));
    }
    ASSERT_LE(total, kBound);
  }
  EXPECT_EQ(cache.find(filled(1, 1)), std::nullopt);
  EXPECT_NE(cache.find(filled(1, 199)), std::nullopt);
}

TEST_F(CodeOnDisk, AFolderThatCannotBeMadeOnlyMisses) {
  DiskCache cache("/dev/null/code");
  cache.keep(key_, filled(1, 1));
  EXPECT_EQ(cache.find(key_), std::nullopt);
}

TEST_F(CodeOnDisk, ServesTheSameCodeAtAnotherAddressAndNoOtherCode) {
  const Run cold = run_loop(0x100000, 5);
  EXPECT_GT(cold.statistics.stencils_made, 0);
  EXPECT_EQ(cold.statistics.regions_compiled, 1);
  EXPECT_EQ(cold.statistics.regions_loaded, 0);

  const Run moved = run_loop(0x123000, 5);
  EXPECT_EQ(moved.statistics.stencils_made, 0);
  EXPECT_EQ(moved.statistics.regions_loaded, 1);
  EXPECT_EQ(moved.statistics.side_exits, 0);
  EXPECT_EQ(moved.registers.general, cold.registers.general);

  const Run changed = run_loop(0x100000, 6);
  EXPECT_EQ(changed.statistics.regions_loaded, 0);
  EXPECT_EQ(changed.registers.general,
            run_loop(0x100000, 6, Engine::kInterpreter).registers.general);

  for (const fs::path& file : files()) flip_byte(file, 5);
  const Run damaged = run_loop(0x100000, 5);
  EXPECT_EQ(damaged.statistics.stencils_loaded + damaged.statistics.regions_loaded, 0);
  EXPECT_EQ(damaged.registers.general, cold.registers.general);
}

}  // namespace
}  // namespace cpu::test
