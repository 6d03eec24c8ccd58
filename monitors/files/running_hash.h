// Hashes that can stop half-way and go into a snapshot, which those of OpenSSL's EVP cannot.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "sva/files.h"

namespace monitors {

struct Digest {
  std::array<std::byte, 64> room = {};
  std::uint64_t size = 0;

  std::span<const std::byte> bytes() const;
  bool operator==(const Digest&) const = default;
};

class RunningHash {
 public:
  explicit RunningHash(sva::Algorithm algorithm = sva::Algorithm::kSha256);

  sva::Algorithm algorithm() const { return static_cast<sva::Algorithm>(algorithm_); }
  void add(std::span<const std::byte> data);
  Digest finish() const;

  // Throws emulator::InputError if what it loads is no state of a hash.
  void visit(sva::StateVisitor& visitor);

 private:
  std::uint64_t algorithm_;
  std::array<std::uint64_t, 27> context_ = {};
};

// Half of a SHA-256.
using PageHash = std::array<std::uint64_t, 2>;

PageHash hash_of_page(std::span<const std::byte, sva::kPageSize> page);

// The digest of a file, and if they are wanted, the hashes of its pages as a mapping shows them.
class FileHash {
 public:
  // Pages beyond the first 64 GiB are left out.
  static constexpr std::size_t kMostPages = 1U << 24;

  FileHash() = default;
  FileHash(sva::Algorithm algorithm, bool with_pages);

  sva::Algorithm algorithm() const { return whole_.algorithm(); }
  bool has_pages() const { return has_pages_ != 0; }
  void add(std::span<const std::byte> data);
  Digest digest() const { return whole_.finish(); }
  std::vector<PageHash> pages() const;

  void visit(sva::StateVisitor& visitor);

 private:
  RunningHash whole_;
  std::uint8_t has_pages_ = 0;
  std::vector<PageHash> pages_;
  std::vector<std::byte> unfinished_page_;
};

}  // namespace monitors
