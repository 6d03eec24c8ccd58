#include <fmt/core.h>
#include <sys/stat.h>

#include <algorithm>
#include <future>
#include <latch>
#include <vector>

#include "tests/emulator/disks/workshop.h"

namespace emulator {
namespace {

namespace fs = std::filesystem;
using testing::HasSubstr;

constexpr std::array kPackers = {"xz -0", "gzip -1", "zstd -q"};

class Unpack : public Workshop {
 protected:
  // All in the cache but its lock.
  static std::vector<fs::path> copies() {
    std::vector<fs::path> paths(fs::directory_iterator("cache/unpacked"), {});
    std::erase(paths, "cache/unpacked/lock");
    return paths;
  }

  static struct stat status_of(const fs::path& path) {
    struct stat status = {};
    EXPECT_EQ(stat(path.c_str(), &status), 0) << path;
    return status;
  }
};

TEST_F(Unpack, EveryWrapperHoldsEveryFormat) {
  shell("qemu-img convert -O qcow2 -c raw qcow2");
  for (const char* packer : kPackers) {
    for (const char* inner : {"raw", "qcow2"}) {
      shell(fmt::format("{} <{} >packed", packer, inner));
      EXPECT_TRUE(reads_as("packed", original)) << packer << " " << inner;
    }
  }
}

TEST_F(Unpack, StreamsMayFollowEachOther) {
  for (const char* packer : kPackers) {
    shell(fmt::format("(head -c 5000 raw | {0}; tail -c +5001 raw | {0}; head -c 8 /dev/zero) >two",
                      packer));
    EXPECT_TRUE(reads_as("two", original)) << packer;
  }
  shell("pzstd -q raw -o parallel");
  EXPECT_TRUE(reads_as("parallel", original));
}

TEST_F(Unpack, DamageIsRefusedAndLeavesNothing) {
  for (const char* packer : kPackers) {
    shell(fmt::format("{} <raw >good", packer));
    const Bytes good = get("good");
    for (const std::size_t size : {std::size_t{7}, good.size() / 2, good.size() - 1}) {
      put("bad", ByteView(good).first(size));
      EXPECT_THAT(refusal("bad"), HasSubstr("is truncated")) << packer << " " << size;
    }
    put("bad", good);
    patch("bad", 5000, noise(4));
    EXPECT_THAT(refusal("bad"), HasSubstr("is damaged")) << packer;
  }
  EXPECT_THAT(copies(), testing::IsEmpty());
}

TEST_F(Unpack, HappensOnceUnlessTheSourceChanges) {
  std::vector<int> percents;
  options.on_progress = [&](const UnpackProgress& progress) {
    EXPECT_EQ(progress.source, "packed");
    percents.push_back(progress.percent);
  };
  put("first", noise(kSize));
  put("second", noise(kSize));
  shell("zstd -q <first >packed && touch -r raw packed");
  EXPECT_TRUE(reads_as("packed", get("first")));
  ASSERT_GT(percents.size(), 2U);
  EXPECT_EQ(percents.front(), 0);
  EXPECT_EQ(percents.back(), 100);
  EXPECT_EQ(std::ranges::adjacent_find(percents, std::greater_equal()), percents.end());

  percents.clear();
  EXPECT_TRUE(reads_as("packed", get("first")));
  EXPECT_THAT(percents, testing::IsEmpty());

  const auto size = fs::file_size("packed");
  shell("zstd -q <second >packed && touch -r raw packed");
  ASSERT_EQ(fs::file_size("packed"), size);
  EXPECT_TRUE(reads_as("packed", get("second")));
}

TEST_F(Unpack, SourceThatChangesMeanwhileIsNotKept) {
  shell("zstd -q <raw >packed && head -c 8 /dev/zero >>packed");
  const Bytes before = get("packed");
  // Still sound, with the padding as an empty skippable frame.
  options.on_progress = [&](const UnpackProgress&) {
    patch("packed", before.size() - 8, text_bytes("\x50\x2a\x4d\x18"));
  };
  EXPECT_THAT(refusal("packed"), HasSubstr("changed while it was being unpacked"));
  EXPECT_THAT(copies(), testing::IsEmpty());
}

TEST_F(Unpack, CopyIsSparseAndPrivate) {
  shell("truncate -s 64M raw && zstd -q raw");
  EXPECT_EQ(open("raw.zst")->size(), 64U << 20);
  ASSERT_EQ(copies().size(), 1U);
  EXPECT_LT(status_of(copies()[0]).st_blocks * 512, 2 << 20);
  EXPECT_EQ(status_of(copies()[0]).st_mode & 0777, 0600U);
  EXPECT_EQ(status_of("cache").st_mode & 0777, 0700U);
  EXPECT_EQ(status_of("cache/unpacked").st_mode & 0777, 0700U);

  shell("chmod 777 cache/unpacked");
  EXPECT_THAT(refusal("raw.zst"), HasSubstr("other users can write there"));
  options.cache_folder = "raw";
  EXPECT_THAT(refusal("raw.zst"), HasSubstr("cannot be unpacked into raw/unpacked"));
}

TEST_F(Unpack, CacheFollowsTheEnvironment) {
  shell("zstd -q raw");
  options.cache_folder.clear();
  const auto open_with = [&](const fs::path& cache_home) {
    setenv("HOME", (folder / "home").c_str(), 1);
    setenv("XDG_CACHE_HOME", cache_home.c_str(), 1);
    open("raw.zst");
    std::_Exit(0);
  };
  EXPECT_EXIT(open_with(folder / "xdg"), testing::ExitedWithCode(0), "");
  EXPECT_TRUE(fs::exists("xdg/sva-emu/unpacked"));
  EXPECT_FALSE(fs::exists("home"));
  EXPECT_EXIT(open_with(""), testing::ExitedWithCode(0), "");
  EXPECT_TRUE(fs::exists("home/.cache/sva-emu/unpacked"));
}

TEST_F(Unpack, KilledRunDoesNoHarm) {
  put("other", noise(kSize));
  shell("zstd -q other raw");
  options.on_progress = [](const UnpackProgress& progress) {
    if (progress.percent > 50) std::_Exit(9);
  };
  EXPECT_EXIT(open("other.zst"), testing::ExitedWithCode(9), "");
  options.on_progress = nullptr;
  EXPECT_TRUE(reads_as("raw.zst", original));
  EXPECT_TRUE(reads_as("other.zst", get("other")));
  EXPECT_EQ(copies().size(), 2U);
}

TEST_F(Unpack, ConcurrentRunsShareTheCache) {
  put("other", noise(kSize));
  shell("xz -0 -k raw other");
  constexpr int kRuns = 6;
  std::latch all_missed(kRuns);
  options.on_progress = [&](const UnpackProgress& progress) {
    if (progress.percent == 0) all_missed.arrive_and_wait();
  };
  std::vector<std::future<bool>> runs;
  for (int run = 0; run < kRuns; ++run) {
    const std::string name = run % 2 == 0 ? "raw" : "other";
    runs.push_back(
        std::async(std::launch::async, [this, name] { return reads_as(name + ".xz", get(name)); }));
  }
  for (auto& run : runs) EXPECT_TRUE(run.get());
  EXPECT_EQ(copies().size(), 2U);
}

}  // namespace
}  // namespace emulator
