#include "cpu-model/jit/disk_cache.h"

#include <elf.h>
#include <fcntl.h>
#include <fmt/format.h>
#include <link.h>
#include <llvm/ADT/StringMap.h>
#include <llvm/TargetParser/Host.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <cstring>
#include <string>
#include <utility>

namespace cpu {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kLargestEntry = 16U << 20;
constexpr std::uint64_t kDiskBlock = 4096;
// The folder is measured after this fraction of its bound has been written, and at the first write.
constexpr std::uint64_t kSlack = 16;

// The build IDs of this program and of its libraries, LLVM among them.
int hash_notes(dl_phdr_info* object, std::size_t /*size*/, void* state) {
  auto& hash = *static_cast<std::uint64_t*>(state);
  for (const Elf64_Phdr& segment : std::span(object->dlpi_phdr, object->dlpi_phnum)) {
    if (segment.p_type != PT_NOTE) continue;
    hash = XXH3_64bits_withSeed(std::bit_cast<const void*>(object->dlpi_addr + segment.p_vaddr),
                                segment.p_filesz, hash);
  }
  return 0;
}

std::uint64_t identity() {
  static const std::uint64_t known = [] {
    std::uint64_t hash = 0;
    dl_iterate_phdr(hash_notes, &hash);
    std::string processor = llvm::sys::getHostCPUName().str();
    for (const auto& feature : llvm::sys::getHostCPUFeatures()) {
      if (feature.getValue()) processor += " " + feature.getKey().str();
    }
    return XXH3_64bits_withSeed(processor.data(), processor.size(), hash);
  }();
  return known;
}

XXH128_hash_t name_of(std::span<const std::byte> key) {
  return XXH3_128bits_withSeed(key.data(), key.size(), identity());
}

XXH128_hash_t checksum(std::span<const std::byte> key, std::span<const std::byte> contents) {
  return XXH3_128bits_withSeed(contents.data(), contents.size(), name_of(key).low64);
}

std::uint64_t on_disk(std::uint64_t size) {
  return (size + kDiskBlock - 1) / kDiskBlock * kDiskBlock;
}

std::vector<std::byte> read_own_file(const fs::path& path) {
  const int file = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK);
  if (file < 0) return {};
  std::vector<std::byte> bytes;
  if (struct stat status = {}; fstat(file, &status) == 0 && S_ISREG(status.st_mode) &&
                               status.st_uid == geteuid() &&
                               (status.st_mode & (S_IWGRP | S_IWOTH)) == 0 &&
                               std::cmp_less_equal(status.st_size, kLargestEntry)) {
    bytes.resize(status.st_size);
    if (read(file, bytes.data(), bytes.size()) != status.st_size) bytes.clear();
    futimens(file, nullptr);  // so that it is evicted late
  }
  close(file);
  return bytes;
}

}  // namespace

DiskCache::DiskCache(fs::path folder, std::uint64_t most_bytes)
    : folder_(std::move(folder)), most_bytes_(most_bytes), bytes_since_evicting_(most_bytes) {}

fs::path DiskCache::path_of(std::span<const std::byte> key) const {
  const XXH128_hash_t name = name_of(key);
  return folder_ / fmt::format("{:016x}{:016x}", name.high64, name.low64);
}

std::optional<std::vector<std::byte>> DiskCache::find(std::span<const std::byte> key) const {
  if (folder_.empty()) return std::nullopt;
  std::vector<std::byte> bytes = read_own_file(path_of(key));
  XXH128_hash_t stored = {};
  if (bytes.size() < sizeof stored) return std::nullopt;
  std::memcpy(&stored, &bytes[bytes.size() - sizeof stored], sizeof stored);
  bytes.resize(bytes.size() - sizeof stored);
  if (XXH128_isEqual(stored, checksum(key, bytes)) == 0) return std::nullopt;
  return bytes;
}

void DiskCache::keep(std::span<const std::byte> key, std::span<const std::byte> contents) {
  if (folder_.empty()) return;
  const XXH128_hash_t sum = checksum(key, contents);
  if ((bytes_since_evicting_ += on_disk(contents.size() + sizeof sum)) > most_bytes_ / kSlack) {
    bytes_since_evicting_ = 0;
    std::error_code ignored;
    // Code tells what a guest ran.
    if (fs::create_directories(folder_, ignored)) {
      fs::permissions(folder_, fs::perms::owner_all, ignored);
    }
    evict();
  }
  std::string draft = folder_ / "draft-XXXXXX";
  const int file = mkostemp(draft.data(), O_CLOEXEC);
  if (file < 0) return;
  const bool whole = write(file, contents.data(), contents.size()) == std::ssize(contents) &&
                     write(file, &sum, sizeof sum) == sizeof sum;
  if (close(file) != 0 || !whole || rename(draft.c_str(), path_of(key).c_str()) != 0) {
    unlink(draft.c_str());
  }
}

void DiskCache::evict() const {
  struct Entry {
    std::time_t used;
    std::uint64_t size;
    fs::path path;
  };
  std::vector<Entry> entries;
  std::error_code trouble;
  for (fs::directory_iterator file(folder_, trouble), end; !trouble && file != end;
       file.increment(trouble)) {
    if (struct stat status = {}; lstat(file->path().c_str(), &status) == 0) {
      entries.push_back({status.st_mtime, on_disk(status.st_size), file->path()});
    }
  }
  std::ranges::sort(entries, std::greater(), &Entry::used);
  std::uint64_t kept = 0;
  for (const Entry& entry : entries) {
    kept += entry.size;
    if (kept > most_bytes_ - (most_bytes_ / kSlack)) unlink(entry.path.c_str());
  }
}

}  // namespace cpu
