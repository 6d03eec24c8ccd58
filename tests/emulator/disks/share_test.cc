#include "emulator/disks/share.h"

#include <fmt/core.h>

#include <array>
#include <random>
#include <string>

#include "emulator/disks/share_disk.h"
#include "tests/emulator/disks/workshop.h"

namespace emulator {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

struct ShareTest : Workshop {
  static void expect_refusal(const char* shared, const char* cause) {
    EXPECT_THAT([&] { make_share_image(shared); }, ThrowsMessage<InputError>(HasSubstr(cause)));
  }
};

TEST_F(ShareTest, XorrisoReadsBackWhatWasShared) {
  shell(
      fmt::format("mkdir -p in/a/b/c/d/e/f/g/h/i in/empty && cp raw in/a/b/c/d/e/f/g/h/i/deep && "
                  "cd in && touch none && for name in Same same 'ü x.tar.gz' .hidden {}; do "
                  "echo \"$name\" >\"$name\"; done && chmod 700 same && ln -s a/b link",
                  std::string(255, 'n')));
  put("share.iso", *make_share_image("in"));
  shell(
      "xorriso -report_about SORRY -osirrox on -indev share.iso -extract / out 2>/dev/null && "
      "chmod -R u+w out && diff -r --no-dereference in out && test -x out/same -a ! -x out/Same");
  EXPECT_EQ(as_text(*make_share_image("in")).substr(16 * 2048 + 40, 9), kShareLabel);
}

TEST_F(ShareTest, OnlyNamesAndContentsDecideTheBytes) {
  shell(
      "mkdir one two && for name in a b c long-name-1 long-name-2; do echo x >one/$name; done && "
      "for name in long-name-2 c long-name-1 a; do echo x >two/$name; done && ln two/a two/b && "
      "mkdir one/d two/d && ln -s a one/l && ln -s a two/l && chmod 600 two/c && "
      "touch -h -d 2001-02-03 two two/*");
  const ShareImage one = make_share_image("one");
  shell("sleep 1");
  EXPECT_TRUE(*one == *make_share_image("two"));
  std::mt19937 random(1);
  std::array<std::string, 200> heap;  // where the builder's memory lies must not matter either
  for (int round = 0; round < 20; ++round) {
    for (std::string& block : heap) std::string(random() % 2 * (random() % 300), 'x').swap(block);
    ASSERT_TRUE(*one == *make_share_image("two")) << round;
  }
  shell("echo y >two/c");
  EXPECT_FALSE(*one == *make_share_image("two"));
}

TEST_F(ShareTest, LinksPullNothingIn) {
  shell(
      "mkdir in outside && echo planted-secret >outside/file && ln -s ../outside in/folder && "
      "ln -s \"$PWD/outside/file\" in/file && ln -s loop in/loop && echo shared-text >in/text");
  const ShareImage image = make_share_image("in");
  EXPECT_TRUE(as_text(*image).find("shared-text") != std::string::npos);
  EXPECT_TRUE(as_text(*image).find("planted-secret") == std::string::npos);
}

TEST_F(ShareTest, OddFoldersAreRefusedByCause) {
  shell(
      "mkdir piped large && mkfifo piped/fifo && truncate -s 513M large/file && "
      "mkdir -p deep$(printf '/d%.0s' $(seq 70))");
  expect_refusal("absent", "cannot share absent: it does not exist");
  expect_refusal("raw", "it is not a folder");
  expect_refusal("piped", "piped/fifo is not a file, a folder or a symbolic link");
  expect_refusal("large", "more than 512 MiB");
  expect_refusal("deep", "nested more than 64 deep");
}

TEST_F(ShareTest, TheDiskIsPaddedAndReadOnly) {
  ShareDisk disk(std::make_shared<Bytes>(3, std::byte{7}));
  Bytes read(2, std::byte{9});
  EXPECT_TRUE(disk.read(2, read));
  EXPECT_EQ(read, (Bytes{std::byte{7}, std::byte{0}}));
  EXPECT_FALSE(disk.read(disk.size() - 1, read));
  EXPECT_FALSE(disk.write(0, read));
}

}  // namespace
}  // namespace emulator
