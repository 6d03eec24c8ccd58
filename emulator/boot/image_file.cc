#include "emulator/boot/image_file.h"

#include <fmt/core.h>

#include <cerrno>
#include <cstdio>
#include <memory>
#include <system_error>
#include <utility>

#include "emulator/disks/decoder.h"
#include "emulator/input_error.h"

namespace emulator {

ImageFile::ImageFile(std::string_view role, const std::filesystem::path& path,
                     std::uint64_t memory_bytes)
    : title_(fmt::format("the {} {}", role, path.string())) {
  const auto refuse_for_errno = [this] {
    if (errno == ENOENT) {
      refuse("does not exist");
    }
    if (errno == EISDIR) {
      refuse("is a directory, not a file");
    }
    refuse("cannot be read: " + std::generic_category().message(errno));
  };

  const std::unique_ptr<std::FILE, int (*)(std::FILE*)> file(std::fopen(path.c_str(), "rbe"),
                                                             std::fclose);
  if (!file) {
    refuse_for_errno();
  }
  std::error_code size_unknown;
  if (const std::uint64_t size = std::filesystem::file_size(path, size_unknown); !size_unknown) {
    check_size(size, memory_bytes);
    bytes_.reserve(size);
  }
  Bytes chunk(std::size_t{1} << 16);
  while (std::feof(file.get()) == 0) {
    const std::size_t size = std::fread(chunk.data(), 1, chunk.size(), file.get());
    if (std::ferror(file.get()) != 0) {
      refuse_for_errno();
    }
    check_size(bytes_.size() + size, memory_bytes);
    append(bytes_, ByteView(chunk).first(size));
  }
  if (bytes_.empty()) {
    refuse("is empty");
  }
}

void ImageFile::unwrap_gzip(std::uint64_t memory_bytes) {
  if (!as_text(bytes_).starts_with("\x1f\x8b")) {
    return;
  }
  const Bytes packed = std::exchange(bytes_, {});
  const auto decoder = Decoder::make(Decoder::Codec::kGzip);
  ByteView input = packed;
  Bytes chunk(std::size_t{1} << 16);
  for (auto status = Decoder::Status::kUnfinished; status != Decoder::Status::kStreamEnded;) {
    std::span<std::byte> room = chunk;
    status = decoder->decode(input, room);
    const bool cut_short = status == Decoder::Status::kUnfinished && !room.empty();
    if (cut_short || status == Decoder::Status::kDamaged) {
      refuse("is a gzip file that is damaged or cut short");
    }
    append(bytes_, ByteView(chunk).first(chunk.size() - room.size()));
    check_size(bytes_.size(), memory_bytes);
  }
}

void ImageFile::check_size(std::uint64_t size, std::uint64_t memory_bytes) const {
  if (size > memory_bytes) {
    refuse(fmt::format("is too large for the {} MiB of guest memory that it can be loaded into",
                       memory_bytes >> 20));
  }
}

void ImageFile::refuse(std::string_view complaint) const {
  throw InputError(fmt::format("{} {}", title_, complaint));
}

}  // namespace emulator
