// Going back and forth within one process: first on bare RAM and a disk, then in recorded runs.
#include "emulator/state/checkpoints.h"

#include <gtest/gtest.h>

#include <random>
#include <string>
#include <vector>

#include "emulator/disks/open_disk.h"
#include "emulator/memory/ram.h"
#include "tests/tools/product.h"
#include "tools/run/replay.h"

namespace tools {
namespace {

using emulator::Bytes;
using emulator::Checkpoints;
using emulator::Sections;

class Parts : public testing::Test {
 protected:
  static constexpr std::uint64_t kSize = 300 * cpu::kPageSize;

  Parts() {
    write_file(folder / "disk", std::string(kSize, 'd'));
    disk = emulator::open_disk(folder / "disk");
    sections.add_pages("ram", ram);
    sections.add_pages("disk", *disk->pages());
    sections.add("list", Sections::Role::kMachine, [this](cpu::StateVisitor& visitor) {
      std::uint64_t size = list.size();
      visitor.field("size", size);
      list.resize(size);
      visitor.bytes("list", list);
    });
  }

  // Few values and places, so that pages often become blank again, or as they once were.
  void scribble() {
    for (int i = 0; i < 40; ++i) {
      const auto value = static_cast<std::byte>(random() % 2);
      *ram.for_writing(cpu::Physical(random() % 300 * cpu::kPageSize)) = value;
      ASSERT_TRUE(disk->write(random() % kSize, std::span(&value, 1)));
    }
    list.resize(random() % 20000, static_cast<std::byte>(random() % 2));
  }

  ScratchFolder folder;
  std::mt19937 random{1};  // NOLINT(cert-msc*)
  emulator::Ram ram{kSize};
  std::unique_ptr<emulator::Disk> disk;
  Bytes list;
  Sections sections;
};

TEST_F(Parts, AnyCheckpointComesBackWhateverWasDropped) {
  struct Kept {
    Checkpoints::Checkpoint checkpoint;
    Bytes state;
    std::string digest;
  };
  Checkpoints checkpoints(sections);
  std::vector<Kept> kept;
  for (int round = 0; round < 200; ++round) {
    scribble();
    if (kept.empty() || random() % 2 == 0) {
      kept.push_back({checkpoints.take(), sections.save(), sections.digest()});
      continue;
    }
    const auto chosen = kept.begin() + static_cast<std::ptrdiff_t>(random() % kept.size());
    checkpoints.restore(chosen->checkpoint);
    ASSERT_TRUE(sections.save() == chosen->state) << round;
    ASSERT_EQ(sections.digest(), chosen->digest) << round;
    if (random() % 2 == 0) kept.erase(chosen);
  }
}

TEST_F(Parts, ACheckpointCostsWhatChangedUntilItIsDropped) {
  Checkpoints checkpoints(sections);
  scribble();
  auto first = checkpoints.take();
  const std::uint64_t one = checkpoints.bytes();
  auto same = checkpoints.take();
  EXPECT_EQ(checkpoints.bytes(), one);

  *ram.for_writing(cpu::Physical(1)) = std::byte{7};
  auto second = checkpoints.take();
  EXPECT_EQ(checkpoints.bytes(), one + cpu::kPageSize);
  checkpoints.restore(first);
  second.reset();
  EXPECT_EQ(checkpoints.bytes(), one);
}

class Rewinding : public ProductTest {
 protected:
  // Visits the checkpoints in a random order, and runs from each to a later one.
  static void expect_any_order(Replay& replay, const std::string& console) {
    constexpr cpu::Steps kParts = 8;
    std::string shown;
    replay.on_output([&](std::string_view text) { shown += text; });
    const auto position = [&](cpu::Steps part) {
      return replay.start() + (replay.end() - replay.start()) * part / kParts;
    };
    std::vector<Replay::Checkpoint> checkpoints;
    std::vector<std::string> digests;
    for (cpu::Steps part = 0; part <= kParts; ++part) {
      EXPECT_EQ(replay.run_to(position(part)),
                part == kParts ? Replay::Stop::kEnded : Replay::Stop::kReached);
      checkpoints.push_back(replay.checkpoint());
      digests.push_back(replay.machine().state_digest());
    }
    for (const cpu::Steps part : {7, 0, 3, 6, 2, 1, 5, 4}) {
      replay.restore(checkpoints[part]);
      EXPECT_EQ(replay.position(), position(part));
      EXPECT_EQ(replay.machine().state_digest(), digests[part]);
      replay.run_to(position(part + 1));
      EXPECT_EQ(replay.machine().state_digest(), digests[part + 1]);
    }
    EXPECT_EQ(shown, console);
  }
};

TEST_F(Rewinding, CodeThatWasRewrittenIsNotRunAgain) {
  const Result run = expect_status(0, "sva-emu --kernel kernels/self_modifying.elf");
  Replay replay({.log = folder_ / "sva-emu.db"});
  expect_any_order(replay, run.out);
}

TEST_F(Rewinding, ADiskThatWasWrittenThroughGoesBackToo) {
  const Result run =
      expect_status(0,
                    "cp kernels/../emulator/boot_disk.img disk; printf 'typed\\r' >keys;"
                    "sva-emu --guest disk --write-through <keys");
  const std::string written = read("disk");
  Replay replay({.log = folder_ / "sva-emu.db"});
  expect_any_order(replay, run.out);
  EXPECT_TRUE(read("disk") == written);
}

TEST_F(Rewinding, ADenialRecursEachTimeItIsPassed) {
  write("keys", "insmod /modules/patch_syscall.ko; poweroff -f\n");
  const Result run = expect_status(1, "sva-emu --restore booted.snap <keys");
  Replay replay({.log = folder_ / "sva-emu.db"});
  const Replay::Checkpoint start = replay.checkpoint();
  expect_any_order(replay, run.out);

  replay.on_violation([&](std::string_view, std::string_view) { replay.pause(); });
  for (int pass = 0; pass < 2; ++pass) {
    replay.restore(start);
    EXPECT_EQ(replay.run_to(replay.end()), Replay::Stop::kPaused);
    EXPECT_EQ(replay.position(), replay.violations().at(0).violation.instruction + 1);
  }
}

}  // namespace
}  // namespace tools
