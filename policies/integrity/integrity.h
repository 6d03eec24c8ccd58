#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "sva/files.h"
#include "sva/keys.h"

namespace policies {

struct IntegrityOptions {
  sva::Algorithm algorithm = sva::Algorithm::kSha256;
  // Digests, end to end in rising order. Without any, files are only measured.
  std::shared_ptr<const std::vector<std::byte>> allowlist = nullptr;
  // The files whose opens are measured too: by shell patterns or folders, and by user ids.
  std::vector<std::string> paths = {};
  std::vector<std::uint32_t> owners = {};

  // With either of these, the policy judges what the guest's IMA appraises. It then measures
  // nothing itself, unless one of the lists above is given.
  std::optional<sva::Key> ima_secret = std::nullopt;  // for HMACs
  std::vector<std::string> ima_keys = {};             // public keys, in DER
};

sva::PolicyDefinition integrity(const IntegrityOptions& options = {});

}  // namespace policies
