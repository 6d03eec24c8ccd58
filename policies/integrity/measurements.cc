#include "policies/integrity/measurements.h"

#include <fnmatch.h>

#include <algorithm>
#include <climits>
#include <cstring>
#include <filesystem>
#include <string>

namespace policies::integrity_rules {
namespace {

std::string_view rule_for(sva::FileUse use) {
  switch (use) {
    case sva::FileUse::kProgram:
      return "unlisted-program";
    case sva::FileUse::kMapping:
      return "unlisted-library";
    case sva::FileUse::kModule:
      return "unlisted-module";
    default:
      return "unlisted-file";
  }
}

std::string describe(const sva::Measurement& file) {
  const std::string path = file.path();
  std::string text = path.empty() ? "a module from memory" : path;
  if (file.digest.empty()) {
    return text + " could not be read";
  }
  text += " is not on the allowlist: " + std::string(file.algorithm) + " ";
  for (const std::byte byte : file.digest) {
    constexpr std::string_view kDigits = "0123456789abcdef";
    const auto value = std::to_integer<unsigned>(byte);
    text += {kDigits[value / 16], kDigits[value % 16]};
  }
  return text;
}

}  // namespace

Measurements::Measurements(sva::Context& context, const IntegrityOptions& options)
    : context_(context), options_(options) {
  sva::Measuring measuring = {.algorithm = options.algorithm,
                              .judge = [this](const auto& file) { return judge(file); },
                              .lets_pass = [this](auto digest) { return is_fine(digest); }};
  if (!options.paths.empty() || !options.owners.empty()) {
    measuring.selects = [this](const auto& file) { return selects(file); };
  }
  if (options.allowlist) {
    measuring.judge_code = [this](const auto& code) { return judge_code(code); };
  }
  context.files().measure(measuring);
  if (options.allowlist && !context.files().knows_all_code()) {
    for (const char* rule : {"changed-code", "anonymous-code"}) {
      context.leave_unarmed(rule, "programs were running before there was an allowlist");
    }
  }
}

sva::Verdict Measurements::judge(const sva::Measurement& file) {
  const bool may_be_used = is_fine(file.digest);
  const sva::Verdict verdict =
      may_be_used ? sva::Verdict::allow()
                  : context_.report({.rule = rule_for(file.use), .detail = describe(file)});
  if (file.is_new && !file.digest.empty()) {
    context_.files().log(file, !options_.allowlist ? "measured"
                               : may_be_used       ? "allowed"
                               : verdict.allows()  ? "audited"
                                                   : "denied");
  }
  return verdict;
}

sva::Verdict Measurements::judge_code(const sva::UnknownCode& code) {
  return context_.report(
      {.rule = code.is_anonymous ? "anonymous-code" : "changed-code",
       .address = code.page,
       .physical = code.frame,
       .detail = code.is_anonymous
                     ? "the process runs memory of its own that matches no page of an allowed file"
                     : "the process runs a page of a file that is not as it was when measured",
       .denial = sva::Denial::kFault});
}

bool Measurements::is_fine(std::span<const std::byte> digest) const {
  return !options_.allowlist || is_listed(digest);
}

bool Measurements::is_listed(std::span<const std::byte> digest) const {
  const std::vector<std::byte>& list = *options_.allowlist;
  for (std::size_t low = 0, high = digest.empty() ? 0 : list.size() / digest.size(); low < high;) {
    const std::size_t middle = low + ((high - low) / 2);
    const int order = std::memcmp(&list[middle * digest.size()], digest.data(), digest.size());
    if (order == 0) {
      return true;
    }
    if (order < 0) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return false;
}

// The name that was asked for counts too, or a symbolic link could stand in for a selected file.
bool Measurements::selects(const sva::OpenedFile& file) const {
  // A path that the kernel has lost, or has lost the top of, could be any.
  const bool is_unknown = file.path.empty() || file.path.size() >= PATH_MAX;
  return (is_unknown && !options_.paths.empty()) ||
         std::ranges::count(options_.owners, file.owner) != 0 ||
         selects_path(std::string(file.path)) ||
         (file.asked_for != file.path && file.asked_for.starts_with('/') &&
          selects_path(std::filesystem::path(file.asked_for).lexically_normal()));
}

bool Measurements::selects_path(const std::string& path) const {
  return std::ranges::any_of(options_.paths, [&](const std::string& pattern) {
    return fnmatch(pattern.c_str(), path.c_str(), FNM_LEADING_DIR) == 0;
  });
}

}  // namespace policies::integrity_rules
