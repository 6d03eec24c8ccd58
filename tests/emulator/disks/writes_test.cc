#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <utility>

#include "emulator/state/sections.h"
#include "tests/emulator/disks/memory_disk.h"
#include "tests/emulator/disks/workshop.h"

namespace emulator {
namespace {

using testing::HasSubstr;
using testing::ThrowsMessage;

Sections state_of(Disk& disk) {
  Sections sections;
  sections.add_component("disk", disk);
  return sections;
}

class Writes : public Workshop {
 protected:
  Writes() { model.contents = original; }

  // Makes the same random requests of both, some of them beyond the end.
  void exercise(Disk& disk, int requests) {
    for (int request = 0; request < requests; ++request) {
      const std::uint64_t unit = std::array{1, 512, 4096}[random() % 3];
      const std::uint64_t length = random() % 13'000 / unit * unit;
      const std::uint64_t offset = random() % 16 == 0 ? kSize - length + random() % 2
                                                      : random() % (kSize + 9000) / unit * unit;
      if (random() % 4 == 0) {
        const Bytes data = noise(length);
        ASSERT_EQ(disk.write(offset, data), model.write(offset, data)) << request;
      } else {
        Bytes got(length);
        Bytes wanted(length);
        ASSERT_EQ(disk.read(offset, got), model.read(offset, wanted)) << request;
        ASSERT_TRUE(got == wanted) << request;
      }
    }
    EXPECT_TRUE(disk.flush());
  }

  MemoryDisk model{kSize};
};

TEST_F(Writes, OverlayActsLikeMemoryAndLeavesTheImageAlone) {
  shell("qemu-img convert -O qcow2 -c raw qcow2 && gzip -k qcow2");
  for (const char* name : {"raw", "qcow2", "qcow2.gz"}) {
    const Bytes before = get(name);
    for (int round = 0; round < 4; ++round) {
      model.contents = original;
      const auto disk = open(name);
      exercise(*disk, 500);
      EXPECT_TRUE(contents(*disk) == model.contents) << name;
    }
    EXPECT_TRUE(get(name) == before) << name;
  }
}

TEST_F(Writes, RangeThatWrapsAroundFails) {
  const auto disk = open("raw");
  Bytes sectors(1024);
  EXPECT_FALSE(disk->read(-std::uint64_t{512}, sectors));
  EXPECT_FALSE(disk->write(-std::uint64_t{512}, sectors));
}

TEST_F(Writes, OverlayHasNoNameAndAFullHostFailsTheWrite) {
  shell("mkdir scratch");
  const auto run = [&] {
    setenv("TMPDIR", "scratch", 1);
    const auto disk = open("raw");
    const rlimit limit = {1 << 16, 1 << 16};
    std::signal(SIGXFSZ, SIG_IGN);
    setrlimit(RLIMIT_FSIZE, &limit);
    const bool failed = !disk->write(1 << 17, noise(8192));
    const bool unharmed = contents(*disk) == original && disk->write(0, noise(8192));
    std::_Exit(failed && unharmed ? 0 : 1);
  };
  EXPECT_EXIT(run(), testing::ExitedWithCode(0), "");
  EXPECT_TRUE(std::filesystem::is_empty("scratch"));
}

TEST_F(Writes, StateGoesBackAndToAnotherDisk) {
  const auto disk = open("raw");
  const std::string untouched = state_of(*disk).digest();
  exercise(*disk, 200);
  const Bytes saved = state_of(*disk).save();
  const std::string digest = state_of(*disk).digest();
  const Bytes expected = model.contents;
  EXPECT_NE(digest, untouched);
  exercise(*disk, 200);
  EXPECT_NE(state_of(*disk).digest(), digest);

  const auto other = open("raw");
  for (Disk* target : {disk.get(), other.get()}) {
    state_of(*target).load(saved);
    EXPECT_TRUE(contents(*target) == expected);
    EXPECT_EQ(state_of(*target).digest(), digest);
    model.contents = expected;
    exercise(*target, 200);
  }
}

TEST_F(Writes, StateThatDoesNotFitIsRefused) {
  const auto disk = open("raw");
  const auto load = [&](std::array<std::uint64_t, 2> size_and_block) {
    Sections forged;
    forged.add("disk", Sections::Role::kMachine,
               [&](cpu::StateVisitor& visitor) { visitor.field("fields", size_and_block); });
    state_of(*disk).load(forged.save());
  };
  EXPECT_THAT([&] { load({512, 0}); }, ThrowsMessage<InputError>(HasSubstr("another size")));
  EXPECT_THAT([&] { load({kSize, kSize / 4096 + 1}); },
              ThrowsMessage<InputError>(HasSubstr("does not have")));
}

TEST_F(Writes, IdentityFollowsTheContentsAndNotTheHoles) {
  shell("truncate -s 4M raw && cp --sparse=always raw holes && cp --sparse=never raw solid");
  EXPECT_EQ(open("holes")->identity(), open("solid")->identity());
  patch("holes", 3 << 20, text_bytes("x"));
  patch("solid", (3 << 20) + (1 << 17), text_bytes("x"));
  EXPECT_NE(open("holes")->identity(), open("raw")->identity());
  EXPECT_NE(open("holes")->identity(), open("solid")->identity());
}

TEST_F(Writes, ARememberedIdentityEndsWithAChangeThatKeepsSizeAndDate) {
  setenv("XDG_CACHE_HOME", folder.c_str(), 1);
  shell("truncate -s 64M raw && touch -d @1 raw && sleep 2");
  const std::string before = open("raw")->identity();
  EXPECT_FALSE(std::filesystem::is_empty("sva-emu/digests"));
  EXPECT_EQ(open("raw")->identity(), before);
  patch("raw", 1 << 25, text_bytes("x"));
  shell("touch -d @1 raw && sleep 2");
  EXPECT_NE(open("raw")->identity(), before);
  unsetenv("XDG_CACHE_HOME");
}

class WriteThrough : public Writes {
 protected:
  WriteThrough() { options.write_through = true; }
};

TEST_F(WriteThrough, ChangesTheImageAndTheDigest) {
  const auto disk = open("raw");
  const Sections state = state_of(*disk);
  const std::string untouched = state.digest();
  const Bytes saved = state.save();
  exercise(*disk, 1000);
  EXPECT_TRUE(get("raw") == model.contents);
  EXPECT_NE(state.digest(), untouched);
  EXPECT_THAT([&] { state.load(saved); }, ThrowsMessage<InputError>(HasSubstr("cannot go back")));
}

TEST_F(WriteThrough, CanBeUndoneAndRepeatedWithoutTheImageChanging) {
  std::vector<std::pair<std::uint64_t, Bytes>> replaced;
  options.before_replacing = [&](const auto&, std::uint64_t offset, ByteView old) {
    replaced.emplace(replaced.begin(), offset, Bytes(old.begin(), old.end()));
  };
  const auto same_requests = random;
  auto disk = open("raw");
  const std::string identity = disk->identity();
  exercise(*disk, 300);
  const std::string digest = state_of(*disk).digest();
  disk.reset();
  exercise(*open("raw"), 300);
  const Bytes latest = get("raw");

  options.replaced_blocks = [&](const auto&, const TakeBlocks& take) {
    for (const auto& [offset, old] : replaced) take(offset, old);
  };
  disk = open("raw");
  EXPECT_TRUE(contents(*disk) == original);
  EXPECT_EQ(disk->identity(), identity);
  random = same_requests;
  model.contents = original;
  exercise(*disk, 300);
  EXPECT_EQ(state_of(*disk).digest(), digest);
  EXPECT_FALSE(disk->write(0, text_bytes("QFI\xfb")));
  EXPECT_TRUE(get("raw") == latest);
}

TEST_F(WriteThrough, NeedsAPlainRawImage) {
  shell("qemu-img convert -O qcow2 raw qcow2 && gzip -k raw && head -c 700 raw >odd");
  EXPECT_THAT(refusal("qcow2"), HasSubstr("is a qcow2 file, and --write-through needs"));
  EXPECT_THAT(refusal("raw.gz"), HasSubstr("is compressed, and --write-through needs"));
  EXPECT_THAT(refusal("odd"), HasSubstr("not a whole number of 512-byte sectors"));
}

TEST_F(WriteThrough, GuestCannotChangeTheFormat) {
  const auto disk = open("raw");
  EXPECT_FALSE(disk->write(0, text_bytes("QFI\xfb")));
  EXPECT_TRUE(get("raw") == original);
  EXPECT_TRUE(disk->write(0, text_bytes("QF")));
  EXPECT_FALSE(disk->write(2, text_bytes("I\xfb")));
}

TEST_F(WriteThrough, ImageIsNotShared) {
  auto disk = open("raw");
  EXPECT_THAT(refusal("raw"), HasSubstr("is in use"));
  options.write_through = false;
  EXPECT_THAT(refusal("raw"), HasSubstr("is in use"));
  disk.reset();
  disk = open("raw");
  EXPECT_NO_THROW(open("raw"));
  options.write_through = true;
  EXPECT_THAT(refusal("raw"), HasSubstr("is in use"));
}

}  // namespace
}  // namespace emulator
