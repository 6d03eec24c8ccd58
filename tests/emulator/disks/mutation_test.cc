// Damaged images must end in InputError or a failed read: never a crash, a hang or another
// exception. --gtest_random_seed=N tries other damage.
#include <fmt/core.h>

#include <algorithm>

#include "tests/emulator/disks/workshop.h"

namespace emulator {
namespace {

class Mutation : public Workshop {
 protected:
  Mutation() {
    // Small, so that most damage lands on structure.
    Bytes small = noise(2048);
    small.resize(40 << 10);
    std::fill_n(&small[4096], 4096, std::byte{'a'});
    std::fill_n(&small[36 << 10], 4096, std::byte{'b'});
    put("small", small);
    random.seed(GTEST_FLAG_GET(random_seed));
  }

  void damage(Bytes& bytes) {
    // The header, the start of a cluster (where a table's entries are), or anywhere.
    const std::uint64_t at =
        std::array{random() % 128, random() % 64 * 512 + random() % 64, random()}[random() % 3] %
        bytes.size();
    const std::size_t width = std::min(std::size_t{1} << random() % 4, bytes.size() - at);
    switch (random() % 8) {
      case 0:
        bytes.resize(at + 1);
        break;
      case 1:
      case 2:
        std::fill_n(&bytes[at], width, random() % 2 == 0 ? std::byte{0} : std::byte{0xff});
        break;
      case 3:
        std::ranges::copy(noise(width), &bytes[at]);
        break;
      default:
        bytes[at] ^= std::byte{1} << random() % 8;
    }
  }

  // Returns how many of the mutants of the file "good" were opened.
  int try_mutants(int count) {
    const Bytes good = get("good");
    Bytes buffer(48 << 10);
    int opened = 0;
    for (int mutant = 0; mutant < count; ++mutant) {
      Bytes bytes = good;
      for (int changes = 1 + random() % 3; changes > 0; --changes) damage(bytes);
      put("mutant", bytes);
      std::unique_ptr<Disk> disk;
      try {
        disk = open("mutant");
      } catch (const InputError& error) {
        const std::string_view message = error.what();
        EXPECT_THAT(message, testing::HasSubstr("the disk image mutant "));
        EXPECT_TRUE(std::ranges::none_of(message, [](unsigned char byte) { return byte < ' '; }));
        continue;
      }
      ++opened;
      const auto piece = std::span(buffer).first(std::min(buffer.size(), disk->size()));
      for (const std::uint64_t offset : {std::uint64_t{0}, disk->size() - piece.size()}) {
        if (disk->read(offset, piece)) {
          EXPECT_TRUE(disk->write(offset + 100, piece.first(100)));
        }
      }
    }
    return opened;
  }
};

TEST_F(Mutation, Qcow2) {
  constexpr int kMutants = 1500;
  for (const char* arguments :
       {"-o cluster_size=512", "-c -o cluster_size=512,compat=0.10",
        "-c -o cluster_size=1024,compression_type=zstd", "-B raw -F raw -o cluster_size=1024"}) {
    shell(fmt::format("qemu-img convert -O qcow2 {} small good", arguments));
    const int opened = try_mutants(kMutants);
    EXPECT_GT(opened, kMutants / 10) << arguments;
    EXPECT_LT(opened, kMutants * 9 / 10) << arguments;
  }
}

TEST_F(Mutation, Wrappers) {
  constexpr int kMutants = 300;
  for (const char* packer : {"xz -0", "gzip", "zstd -q"}) {
    shell(fmt::format("{} <small >good", packer));
    EXPECT_LT(try_mutants(kMutants), kMutants / 2) << packer;
  }
}

}  // namespace
}  // namespace emulator
