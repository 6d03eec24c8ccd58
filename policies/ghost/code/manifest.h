// What a program must consist of: its files, and a digest of each page that they put in memory.
// docs/ghost-keys.md gives the stored form.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "policies/ghost/code/crypto.h"

namespace policies::ghost {

// One PT_LOAD. Its address is as linked.
struct Segment {
  std::uint64_t address = 0;
  std::uint64_t offset = 0;
  std::uint64_t file_size = 0;
  std::uint64_t memory_size = 0;
  std::uint32_t flags = 0;
  // Of each page that holds some of the file, as the process first finds it.
  std::vector<Digest> pages = {};
  // Kernels differ in how much they clear after the file's part, so the last has a second form.
  Digest other_last_page = {};

  std::uint64_t first_page() const;
  std::uint64_t end_page() const;
  std::uint64_t file_pages() const;
  bool is_code() const;
  bool operator==(const Segment&) const = default;
};

struct TrustedFile {
  // Stored as these numbers.
  enum class Role : std::uint8_t { kProgram = 0, kInterpreter = 1, kPreload = 2, kLibrary = 3 };

  Role role = Role::kProgram;
  std::string name = {};             // only a label
  std::vector<std::byte> head = {};  // the start of the file, which a loader reads to map the rest
  std::vector<Segment> segments = {};  // in rising order

  bool operator==(const TrustedFile&) const = default;
};

struct Manifest {
  // The program, its interpreter if it has one, the preloads in their order, and the libraries.
  std::vector<TrustedFile> images = {};

  std::vector<std::byte> stored() const;
  // Nothing unless it is well formed. Any bytes are safe.
  static std::optional<Manifest> parse(std::span<const std::byte> stored);
  bool operator==(const Manifest&) const = default;
};

// A signed program starts at this offset in a page. That is how it is known at exec, when nothing
// of its file is in memory yet.
inline constexpr std::uint64_t kSignedEntryOffset = 0xd3b;

// What its first code presents: a header, the manifest, and the envelope that holds its keys. A pin
// has the same form. That of a file without a signature has the file's digest for an envelope.
struct Signature {
  using Magic = std::array<char, 12>;
  static constexpr Magic kSigned = {'S', 'V', 'A', '-', 'S', 'I', 'G', 'N', 'E', 'D'};
  static constexpr Magic kPinned = {'S', 'V', 'A', '-', 'P', 'I', 'N', 'N', 'E', 'D'};
  static constexpr std::uint32_t kLargestManifest = 4U << 20U;

  Magic magic = kSigned;
  std::span<const std::byte> manifest = {};
  std::span<const std::byte> envelope = {};

  std::vector<std::byte> stored() const;
  // Of the whole that begins with these bytes. Nothing unless they hold a sound header.
  static std::optional<std::size_t> size_from(std::span<const std::byte> start);
  // The result points into `stored`, which may have padding at its end.
  static std::optional<Signature> parse(std::span<const std::byte> stored);
};

}  // namespace policies::ghost
