// A file that the user named, read whole.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <string_view>

#include "emulator/bytes.h"

namespace emulator {

class ImageFile {
 public:
  // `role` names it in messages, as in "kernel". Throws InputError if the file is unreadable, empty
  // or larger than `memory_bytes`. Pipes work.
  ImageFile(std::string_view role, const std::filesystem::path& path, std::uint64_t memory_bytes);

  // If it is a gzip file, takes what that holds in its place.
  void unwrap_gzip(std::uint64_t memory_bytes);

  ByteView bytes() const { return bytes_; }
  // Throws InputError: "the <role> <path> <complaint>".
  [[noreturn]] void refuse(std::string_view complaint) const;

 private:
  void check_size(std::uint64_t size, std::uint64_t memory_bytes) const;

  std::string title_;
  Bytes bytes_;
};

}  // namespace emulator
