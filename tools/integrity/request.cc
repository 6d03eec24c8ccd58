#include "tools/integrity/request.h"

#include <fmt/core.h>

#include <limits>
#include <memory>

#include "emulator/input_error.h"
#include "policies/integrity/labels.h"
#include "tools/commands/option_parser.h"
#include "tools/files.h"
#include "tools/integrity/allowlist.h"
#include "tools/integrity/signatures.h"
#include "tools/keys/state_folder.h"
#include "tools/output.h"
#include "tools/run/ledger.h"

namespace tools {
namespace {

namespace fs = std::filesystem;
using emulator::InputError;
using Text = const std::string&;

void require_signature(const fs::path& allowlist, std::string_view text, const fs::path& key) {
  const fs::path signature = signature_file_of(allowlist);
  if (!is_signature_of(text, read_file(signature), read_public_key(key))) {
    throw InputError(fmt::format("{} is not a signature of the allowlist {} by the key {}",
                                 signature.string(), allowlist.string(), key.string()));
  }
}

}  // namespace

void add_integrity_options(OptionParser& parser, IntegrityRequest& request) {
  parser.repeated_path_option("--allowlist",
                              "Turn on integrity, with this sha256sum output; may be repeated",
                              request.allowlists);
  parser.path_option("--allowlist-key", "The public key that signed each allowlist, in its .sig",
                     request.allowlist_key);
  parser.option("--digest", "NAME", "sha256, sha1 or sha512 (default: the allowlist's, or sha256)",
                [&](Text text) { request.algorithm = parse_algorithm(text); });
  parser.repeated_option("--measure", "PATTERN",
                         "Also measure these files when they are opened; may be repeated",
                         [&](Text text) { request.paths.push_back(parse_path_pattern(text)); });
  parser.repeated_option("--measure-owner", "UID", "The same for the files of this user",
                         [&](Text text) { request.owners.push_back(parse_owner(text)); });
  parser.flag("--ima-hmac", "Label files for the guest's IMA with the machine key",
              request.ima_hmac);
  parser.repeated_path_option("--ima-key",
                              "Have the guest's IMA accept what this key signed; may be repeated",
                              request.ima_keys);
}

std::string parse_path_pattern(const std::string& text) {
  if (!text.starts_with('/') && !text.starts_with('*')) {
    throw InputError(fmt::format("'{}' must begin with / or *, as in /etc or '*.conf'", text));
  }
  const std::size_t last = text.find_last_not_of('/');
  return last == std::string::npos ? "*" : text.substr(0, last + 1);
}

std::uint32_t parse_owner(const std::string& text) {
  return parse_whole_number(text, 0, std::numeric_limits<std::uint32_t>::max() - 1);
}

sva::Key ima_secret_in(const fs::path& state) {
  return keys::StateFolder(state).key().policy_key(
      emulator::text_bytes(policies::ima::kKeyPurpose));
}

void apply(const IntegrityRequest& request, RunSettings& settings) {
  if (request == IntegrityRequest()) return;
  if (!request.allowlist_key.empty() && request.allowlists.empty()) {
    throw InputError("a key for allowlists is given, but no allowlist");
  }
  AllowlistReader reader(request.algorithm);
  for (const fs::path& allowlist : request.allowlists) {
    const std::string text = read_file(allowlist);
    if (!request.allowlist_key.empty()) require_signature(allowlist, text, request.allowlist_key);
    reader.add(allowlist.string(), text);
  }
  policies::IntegrityOptions& options =
      settings.integrity = {.algorithm = reader.algorithm().value_or(sva::Algorithm::kSha256),
                            .paths = request.paths,
                            .owners = request.owners};
  if (!request.allowlists.empty()) {
    options.allowlist = std::make_shared<emulator::Bytes>(reader.digests());
  }
  if (request.ima_hmac) options.ima_secret = ima_secret_in(settings.state);
  if (request.ima_hmac && (settings.record || settings.save)) {
    say("warning: whoever reads this run's recording or snapshot can forge labels");
  }
  for (const fs::path& key : request.ima_keys) options.ima_keys.push_back(read_public_key(key));
  choose(settings.policies, {.name = "integrity", .named = true});
}

void list(Ledger& ledger, policies::IntegrityOptions& options) {
  auto& [algorithm, allowlist, paths, owners, ima_secret, ima_keys] = options;
  const auto text = [&](Text name, std::string& value) { ledger.text(name, value); };
  ledger.number("digest", algorithm, static_cast<std::uint64_t>(sva::Algorithm::kSha512));
  ledger.contents("allowlist", allowlist);
  ledger.items("measure", paths, text);
  ledger.items("measure-owner", owners,
               [&](Text name, std::uint32_t& owner) { ledger.number(name, owner); });
  ledger.maybe("ima-hmac", ima_secret, [&](sva::Key& secret) {
    std::string digits = in_hex(secret);
    ledger.text("ima-hmac.secret", digits);
    secret = emulator::read_at<sva::Key>(from_hex(digits).value_or(emulator::Bytes()), 0)
                 .value_or(sva::Key());
  });
  ledger.items("ima-key", ima_keys, text);
}

}  // namespace tools
