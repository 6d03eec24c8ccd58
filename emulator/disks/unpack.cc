#include "emulator/disks/unpack.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <string>
#include <system_error>

#include "emulator/disks/digest.h"
#include "emulator/disks/image.h"
#include "emulator/sha256.h"

namespace emulator {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kChunkSize = std::size_t{1} << 18;

std::string hash_of(const HostFile& file) {
  Sha256 hash;
  for (std::uint64_t offset = 0; offset < file.size(); offset += kChunkSize) {
    hash.add(file.read_up_to(offset, kChunkSize));
  }
  return hash.finish();
}

class Progress {
 public:
  Progress(const HostFile& source, const DiskOptions& options)
      : source_(source), options_(options) {}

  void reach(std::uint64_t offset) { report(static_cast<int>(offset * 99 / source_.size())); }
  void finish() { report(100); }

 private:
  void report(int percent) {
    if (std::exchange(percent_, percent) != percent && options_.on_progress) {
      options_.on_progress({source_.path(), percent});
    }
  }

  const HostFile& source_;
  const DiskOptions& options_;
  int percent_ = -1;
};

// Appends to a file, and leaves holes for blocks of zeros.
class SparseWriter {
 public:
  explicit SparseWriter(HostFile& file) : file_(file) {}

  std::uint64_t size() const { return size_; }

  void append(ByteView data) {
    static constexpr std::array<std::byte, 4096> kZeros = {};
    std::size_t start = 0;
    for (std::size_t at = 0; at < data.size();) {
      const std::size_t length =
          std::min(kZeros.size() - (size_ + at) % kZeros.size(), data.size() - at);
      if (std::memcmp(&data[at], kZeros.data(), length) == 0) {
        file_.write(size_ + start, data.subspan(start, at - start));
        start = at + length;
      }
      at += length;
    }
    file_.write(size_ + start, data.subspan(start));
    size_ += data.size();
  }

  void finish() {
    file_.resize(size_);
    file_.sync();
  }

 private:
  HostFile& file_;
  std::uint64_t size_ = 0;
};

// Returns the hash of what it read.
std::string unpack(const HostFile& source, Decoder::Codec codec, HostFile& target,
                   Progress& progress) {
  const auto decoder = Decoder::make(codec);
  Sha256 hash;
  SparseWriter writer(target);
  Bytes buffer(kChunkSize);
  auto status = Decoder::Status::kUnfinished;
  for (std::uint64_t offset = 0; offset < source.size(); offset += kChunkSize) {
    progress.reach(offset);
    const Bytes chunk = source.read_up_to(offset, kChunkSize);
    hash.add(chunk);
    ByteView input = chunk;
    for (bool more_output = false; more_output || !input.empty();) {
      // Another stream may follow, and zeros may pad it.
      if (status == Decoder::Status::kStreamEnded && input.front() == std::byte{0}) {
        input = input.subspan(1);
        continue;
      }
      std::span<std::byte> room = buffer;
      status = decoder->decode(input, room);
      if (status == Decoder::Status::kDamaged) {
        source.refuse(fmt::format("is damaged: its compressed data is wrong at or before byte {}",
                                  offset + chunk.size() - input.size()));
      }
      if (status == Decoder::Status::kNeedsTooMuchMemory) {
        source.refuse("is damaged, or needs too much memory to unpack");
      }
      writer.append(ByteView(buffer).first(buffer.size() - room.size()));
      if (writer.size() > Image::kMaxSize) {
        source.refuse(fmt::format("unpacks to more than {} TiB", Image::kMaxSize >> 40));
      }
      more_output = room.empty() && status == Decoder::Status::kUnfinished;
    }
  }
  if (status != Decoder::Status::kStreamEnded) {
    source.refuse("is truncated: its compressed data stops short");
  }
  writer.finish();
  return hash.finish();
}

fs::path default_cache_folder(const HostFile& source) {
  fs::path folder = user_cache_folder();
  if (folder.empty()) {
    source.refuse("cannot be unpacked, because neither XDG_CACHE_HOME nor HOME is set");
  }
  return folder;
}

[[noreturn]] void refuse_folder(const HostFile& source, const fs::path& folder,
                                std::string_view cause) {
  source.refuse(fmt::format("cannot be unpacked into {} (XDG_CACHE_HOME chooses the folder): {}",
                            folder.string(), cause));
}

void make_private_folder(const HostFile& source, const fs::path& folder) {
  fs::path so_far;
  struct stat status = {};
  for (const fs::path& part : folder) {
    so_far /= part;
    if ((mkdir(so_far.c_str(), S_IRWXU) != 0 && errno != EEXIST) ||
        stat(so_far.c_str(), &status) != 0) {
      refuse_folder(source, folder, std::generic_category().message(errno));
    }
  }
  if (status.st_uid != geteuid() || (status.st_mode & (S_IWGRP | S_IWOTH)) != 0) {
    refuse_folder(source, folder, "other users can write there");
  }
}

}  // namespace

HostFile open_unpacked(const HostFile& source, Decoder::Codec codec, const DiskOptions& options) {
  const fs::path folder =
      (options.cache_folder.empty() ? default_cache_folder(source) : options.cache_folder) /
      "unpacked";
  make_private_folder(source, folder);
  const std::string hash = remembered(source, "sha256", [&] { return hash_of(source); });
  const fs::path copy = folder / hash;
  std::error_code error;
  if (fs::exists(copy, error)) {
    return {source.title(), copy, O_RDONLY};
  }

  Progress progress(source, options);
  progress.reach(0);
  const auto create = [&](const fs::path& path) {
    return HostFile(fmt::format("{} cannot be unpacked, because {}", source.title(), path.string()),
                    path, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW);
  };
  // One run unpacks at a time and all use one name, so what a killed run left is soon replaced.
  HostFile lock = create(folder / "lock");
  lock.wait_for_exclusive_lock();
  if (!fs::exists(copy, error)) {
    HostFile partial = create(folder / "partial");
    try {
      if (unpack(source, codec, partial, progress) != hash) {
        source.refuse("changed while it was being unpacked");
      }
      if (fs::rename(partial.path(), copy, error); error) {
        refuse_folder(source, folder, error.message());
      }
    } catch (...) {
      fs::remove(partial.path(), error);
      throw;
    }
  }
  progress.finish();
  return {source.title(), copy, O_RDONLY};
}

}  // namespace emulator
