// How a private file is kept: its image in the guest, and its record on the host.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "sva/keys.h"

namespace policies::routing {

inline constexpr std::uint64_t kLargestFile = 64 << 20;
inline constexpr std::uint64_t kImageOverhead = 48;
inline constexpr std::string_view kKeyPurpose = "routing: private files";

using Nonce = std::array<std::byte, 16>;

// AES-256-SIV, which survives a repeated nonce.
std::string seal(const sva::Key& key, const Nonce& nonce, std::string_view contents);
std::optional<std::string> unseal(const sva::Key& key, std::string_view image);
// SHA-256, in hex.
std::string digest_of(std::string_view bytes);

// Where in the guest's file an image lies.
struct Version {
  std::uint64_t offset = 0;
  std::uint64_t size = 0;
  std::string digest = {};

  static Version of(std::string_view image, std::uint64_t offset = 0);
  bool operator==(const Version&) const = default;
};

// What a name may hold. There is a choice only while a rename or an unlink is under way.
struct Record {
  std::vector<Version> versions = {};
  bool may_be_absent = true;

  static Record of(Version version) { return {{std::move(version)}, false}; }
  // Nothing if it is damaged. The empty text is that of a file that does not exist.
  static std::optional<Record> parse(std::string_view text);
  std::string text() const;
  bool operator==(const Record&) const = default;
};

}  // namespace policies::routing
