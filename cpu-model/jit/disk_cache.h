// Compiled code that outlives a run: a file for each entry, in a folder of bounded size.
//
// An entry is used only if it is the user's own, and was written whole, under this very key, by
// this build on this kind of processor. Anything else is a miss, as is any trouble with the folder.
// Any thread may use it, and any number of processes.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <vector>

namespace cpu {

class DiskCache {
 public:
  static constexpr std::uint64_t kMostBytes = std::uint64_t{256} << 20;

  // With an empty path nothing is kept.
  explicit DiskCache(std::filesystem::path folder, std::uint64_t most_bytes = kMostBytes);

  std::optional<std::vector<std::byte>> find(std::span<const std::byte> key) const;
  void keep(std::span<const std::byte> key, std::span<const std::byte> contents);

 private:
  std::filesystem::path path_of(std::span<const std::byte> key) const;
  void evict() const;

  std::filesystem::path folder_;
  std::uint64_t most_bytes_;
  std::atomic<std::uint64_t> bytes_since_evicting_;
};

}  // namespace cpu
