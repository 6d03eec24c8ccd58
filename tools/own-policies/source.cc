#include "tools/own-policies/source.h"

#include <fmt/core.h>

#include <cstdint>

#include "emulator/input_error.h"
#include "tools/files.h"
#include "tools/text.h"

namespace tools {

bool is_policy_source(std::string_view file) {
  const std::string name = lower_case(file);
  return name.ends_with(".cc") || name.ends_with(".cpp") || name.ends_with(".cxx");
}

PolicySource read_policy_source(const std::filesystem::path& file) {
  constexpr std::uintmax_t kLargest = 4 << 20;
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  const auto refuse = [&](std::string_view why) {
    throw emulator::InputError(fmt::format("the policy {} {}", file.string(), why));
  };
  require_readable_file(file);
  if (std::filesystem::file_size(file) > kLargest) refuse("is larger than 4 MiB");
  std::string text = read_file(file);
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  if (text.empty()) refuse("is empty");
  return {.path = file, .text = text};
}

void require_plain_text(const PolicySource& source) {
  const std::string& text = source.text;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char letter = text[at];
    if (static_cast<unsigned char>(letter) >= ' ' || letter == '\t' || letter == '\n' ||
        (letter == '\r' && text[at + 1] == '\n')) {
      continue;
    }
    throw emulator::InputError(fmt::format(
        "the policy {} has a control character at byte {}; save it as plain text in UTF-8",
        source.path, at));
  }
}

}  // namespace tools
