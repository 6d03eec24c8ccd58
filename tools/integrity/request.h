// What a user asks of the integrity policy, by options or in a test case, and what a recording
// keeps of it. Failures throw InputError.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "policies/integrity/integrity.h"

namespace tools {

class Ledger;
class OptionParser;
struct RunSettings;

struct IntegrityRequest {
  std::vector<std::filesystem::path> allowlists = {};
  std::filesystem::path allowlist_key = {};
  std::optional<sva::Algorithm> algorithm = std::nullopt;
  std::vector<std::string> paths = {};
  std::vector<std::uint32_t> owners = {};
  bool ima_hmac = false;
  std::vector<std::filesystem::path> ima_keys = {};

  bool operator==(const IntegrityRequest&) const = default;
};

void add_integrity_options(OptionParser& parser, IntegrityRequest& request);
std::string parse_path_pattern(const std::string& text);
std::uint32_t parse_owner(const std::string& text);
// For --ima-hmac, from the machine key in this folder.
sva::Key ima_secret_in(const std::filesystem::path& state);

// Unless nothing is asked: reads the files, turns the policy on, and replaces all of its options.
void apply(const IntegrityRequest& request, RunSettings& settings);

void list(Ledger& ledger, policies::IntegrityOptions& options);

}  // namespace tools
