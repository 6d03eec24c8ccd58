// A folder for one test, in which the real tools make images from one raw original.
#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <memory>
#include <random>
#include <string>

#include "emulator/bytes.h"
#include "emulator/disks/open_disk.h"
#include "emulator/input_error.h"

namespace emulator {

class Workshop : public testing::Test {
 protected:
  // Not a whole number of clusters, or of the overlay's blocks.
  static constexpr std::size_t kSize = (1 << 20) + 3 * 512;

  // The test runs in the folder, which holds `original` as the file "raw".
  Workshop() {
    std::string name = testing::TempDir() + "sva-disks-XXXXXX";
    folder = std::filesystem::canonical(mkdtemp(name.data()));
    std::filesystem::current_path(folder);
    options.cache_folder = folder / "cache";
    // Stretches of noise, text and zeros give plain, compressed and absent clusters.
    for (int turn = 0; original.size() < kSize; ++turn) {
      const std::size_t length = 100'000 + random() % 60'000;
      Bytes stretch = turn % 3 == 2 ? Bytes(length) : noise(length);
      if (turn % 3 == 1) {
        for (std::byte& byte : stretch) byte = (byte & std::byte{3}) | std::byte{'0'};
      }
      append(original, stretch);
    }
    original.resize(kSize);
    put("raw", original);
  }

  ~Workshop() override {
    std::filesystem::current_path(first_folder_);
    std::filesystem::remove_all(folder);
  }

  Bytes noise(std::size_t size) {
    Bytes bytes(size);
    for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
    return bytes;
  }

  static void shell(const std::string& command) {
    ASSERT_EQ(std::system(("(" + command + ") >/dev/null").c_str()), 0) << command;
  }

  static void put(const std::string& name, ByteView bytes) {
    std::filesystem::remove(name);  // ext4 flushes a file that is truncated and written again
    std::ofstream(name, std::ios::binary) << as_text(bytes);
  }

  static void patch(const std::string& name, std::uint64_t offset, ByteView bytes) {
    std::fstream(name, std::ios::binary | std::ios::in | std::ios::out).seekp(offset)
        << as_text(bytes);
  }

  static Bytes get(const std::string& name) {
    Bytes bytes(std::filesystem::file_size(name));
    std::ifstream(name, std::ios::binary).read(reinterpret_cast<char*>(bytes.data()), bytes.size());
    return bytes;
  }

  // Reads in pieces that fit no cluster or block.
  static Bytes contents(Disk& disk) {
    Bytes bytes(disk.size(), std::byte{0xcc});
    for (std::size_t offset = 0; offset < bytes.size(); offset += 77'777) {
      const std::size_t length = std::min<std::size_t>(77'777, bytes.size() - offset);
      EXPECT_TRUE(disk.read(offset, std::span(bytes).subspan(offset, length))) << offset;
    }
    return bytes;
  }

  std::unique_ptr<Disk> open(const std::string& name) { return open_disk(name, options); }

  bool reads_as(const std::string& name, const Bytes& expected) {
    return contents(*open(name)) == expected;
  }

  // The message, which must name the file.
  std::string refusal(const std::string& name) {
    try {
      open(name);
    } catch (const InputError& error) {
      EXPECT_THAT(error.what(), testing::HasSubstr("the disk image " + name + " "));
      return error.what();
    }
    return "it was opened";
  }

  std::filesystem::path folder;
  DiskOptions options;
  std::mt19937_64 random{1};
  Bytes original;

 private:
  std::filesystem::path first_folder_ = std::filesystem::current_path();
};

}  // namespace emulator
