// The C++ file of a user's policy. Recordings and snapshots keep it whole.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>

namespace tools {

struct PolicySource {
  std::string path = {};  // for messages only
  std::string text = {};

  bool operator==(const PolicySource&) const = default;
};

bool is_policy_source(std::string_view file);
// These throw InputError.
PolicySource read_policy_source(const std::filesystem::path& file);
// Control characters could hide code from whoever reads a recorded policy before trusting it.
void require_plain_text(const PolicySource& source);

}  // namespace tools
