#include "emulator/disks/digest.h"

#include <fmt/core.h>
#include <sys/stat.h>
#define XXH_STATIC_LINKING_ONLY
#include <xxhash.h>

#include <algorithm>
#include <cstring>
#include <ctime>
#include <filesystem>
#include <fstream>
#include <system_error>

namespace emulator {
namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t kPieceSize = std::uint64_t{1} << 17;
constexpr std::uint64_t kWorthCaching = std::uint64_t{64} << 20;
// A file could change again within one tick of its file system's clock, and look untouched.
constexpr std::time_t kSecondsToSettle = 2;

}  // namespace

std::string digest_of(std::uint64_t size,
                      const std::function<std::uint64_t(std::uint64_t)>& next_data,
                      const std::function<void(std::uint64_t, std::span<std::byte>)>& read) {
  XXH3_state_t state = {};
  XXH3_128bits_reset(&state);
  XXH3_128bits_update(&state, &size, sizeof size);
  Bytes piece(kPieceSize);
  const Bytes zeros(kPieceSize);
  for (std::uint64_t offset = next_data(0); offset < size;
       offset = next_data(offset + kPieceSize)) {
    offset -= offset % kPieceSize;
    piece.resize(std::min(kPieceSize, size - offset));
    read(offset, piece);
    if (std::memcmp(piece.data(), zeros.data(), piece.size()) != 0) {
      XXH3_128bits_update(&state, &offset, sizeof offset);
      XXH3_128bits_update(&state, piece.data(), piece.size());
    }
  }
  const XXH128_hash_t hash = XXH3_128bits_digest(&state);
  return fmt::format("{:016x}{:016x}", hash.high64, hash.low64);
}

// A cache that cannot be read or written only costs time.
std::string remembered(const HostFile& file, std::string_view kind,
                       const std::function<std::string()>& compute) {
  const fs::path cache = user_cache_folder();
  const struct stat status = file.status();
  if (file.size() < kWorthCaching || cache.empty() ||
      std::time(nullptr) - status.st_ctim.tv_sec < kSecondsToSettle) {
    return compute();
  }
  const fs::path note =
      cache / "digests" / fmt::format("{}-{}.{}", status.st_dev, status.st_ino, kind);
  const std::string stamp =
      fmt::format("{},{}.{},{}.{}", file.size(), status.st_mtim.tv_sec, status.st_mtim.tv_nsec,
                  status.st_ctim.tv_sec, status.st_ctim.tv_nsec);
  std::string noted_stamp;
  std::string digest;
  std::ifstream(note) >> digest >> noted_stamp;
  if (noted_stamp != stamp || digest.find_first_not_of("0123456789abcdef") != std::string::npos) {
    digest = compute();
    std::error_code ignored;
    if (fs::create_directories(cache, ignored)) {
      fs::permissions(cache, fs::perms::owner_all, ignored);
    }
    fs::create_directory(note.parent_path(), ignored);
    std::ofstream(note) << digest << ' ' << stamp << '\n';
  }
  return digest;
}

std::string digest_of(const HostFile& file) {
  return remembered(file, "xxh3", [&] {
    return digest_of(
        file.size(), [&](std::uint64_t offset) { return file.next_data(offset); },
        [&](std::uint64_t offset, std::span<std::byte> into) { file.read(offset, into); });
  });
}

}  // namespace emulator
