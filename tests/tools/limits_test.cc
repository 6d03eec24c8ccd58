// Input just beyond each limit of docs/limits.md is refused, before a run begins.
#include <array>
#include <filesystem>
#include <string>

#include "tests/tools/product.h"

namespace tools {
namespace {

using Limits = ProductTest;

TEST_F(Limits, WhatIsBeyondOneIsRefusedWithIt) {
  // The large files are holes.
  expect_status(0,
                "mkdir share && truncate -s 513M share/file && truncate -s 1025K large.toml && "
                "truncate -s 3073M huge && truncate -s 1M disk && "
                "qemu-img create -q -f qcow2 vast 9T && mkdir -p deep/$(printf 'd/%.0s' {1..65})");
  const std::array<std::array<std::string, 2>, 16> cases = {{
      {"--memory 16385M", "from 2M to 16G"},
      {"--cpus 9", "from 1 to 8"},
      {"--cache 512M,16", "from 1 to 256"},
      {"$(yes -- '--disk disk' | head -n 17)", "at most 16 virtio disks"},
      {"$(yes -- '--device edu' | head -n 5)", "at most 4 further devices"},
      {"$(yes -- '--module disk' | head -n 33)", "at most 32 modules"},
      {"--append $(printf %065536d 0)", "takes at most 65535"},
      {"--initrd huge --memory 16G", "too large for the 3072 MiB"},
      {"--disk vast", "more than 8 TiB"},
      {"--share share", "more than 512 MiB"},
      {"--share deep", "more than 64 deep"},
      {"--policy large.toml", "too large to be a policy file, which has at most 1 MiB"},
      {"--allowlist huge", "huge is larger than 3 GiB"},
      {"--routes huge", "huge is larger than 3 GiB"},
      {"--protect /bin/sh=huge", "huge is larger than 3 GiB"},
      {"--allowlist disk --allowlist-key huge", "huge is larger than 3 GiB"},
  }};
  write("disk.sig", "");
  for (const auto& [options, limit] : cases) {
    expect_refusal("sva-emu --kernel kernels/hello.elf " + options, limit);
  }
  EXPECT_FALSE(std::filesystem::exists(folder_ / "sva-emu.db"));
}

TEST_F(Limits, NoKeyIsDeepEnoughToOverflowTheStack) {
  const auto key_with = [](int dots) {
    std::string key = "a";
    while (dots-- > 0) key += ".a";
    return key;
  };
  const std::string run = "sva-emu --kernel kernels/hello.elf --policy deep.toml";
  write("deep.toml", "[mmu]\n" + key_with(400'000) + " = 1");
  expect_refusal(run, "deep.toml:2: a line may have at most 256 dots");

  constexpr int kMostBrackets = 127;  // of each kind
  std::string deepest = "a = [\n";
  for (int level = 0; level < kMostBrackets; ++level) deepest += "{" + key_with(256) + " = [\n";
  for (int level = 0; level < kMostBrackets; ++level) deepest += "]}";
  write("deep.toml", deepest + "]");
  expect_refusal(run, "unknown policy 'a'");
}

}  // namespace
}  // namespace tools
