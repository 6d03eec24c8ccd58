#include "tools/integrity/allowlist.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <utility>
#include <vector>

#include "emulator/input_error.h"
#include "tools/text.h"

namespace tools {
namespace {

using emulator::Bytes;
using emulator::ByteView;
using emulator::InputError;
using sva::Algorithm;

constexpr std::array kAlgorithms = {Algorithm::kSha1, Algorithm::kSha256, Algorithm::kSha512};
constexpr std::string_view kDigits = "0123456789abcdef";
constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";

constexpr std::size_t size_of(Algorithm algorithm) {
  return std::array<std::size_t, 3>{20, 32, 64}.at(static_cast<std::size_t>(algorithm));
}

// -1 for what is no hex digit.
constexpr auto kValues = [] {
  std::array<int, 256> values{};
  values.fill(-1);
  for (int value = 0; value < 16; ++value) {
    values.at(kDigits.at(value)) = values.at(std::string_view("0123456789ABCDEF").at(value)) =
        value;
  }
  return values;
}();

int value_of(char digit) {
  return kValues[static_cast<unsigned char>(digit)];
}

bool append_hex(std::string_view digits, Bytes& to) {
  const std::size_t start = to.size();
  to.resize(start + (digits.size() / 2));
  bool is_hex = digits.size() % 2 == 0;
  for (std::size_t i = 0; i < digits.size() / 2; ++i) {
    const int high = value_of(digits[2 * i]);
    const int low = value_of(digits[(2 * i) + 1]);
    is_hex = is_hex && high >= 0 && low >= 0;
    to[start + i] = static_cast<std::byte>((high * 16) + low);
  }
  return is_hex;
}

// "SHA256", "sha-256", or OpenSSL's "SHA2-256".
std::optional<Algorithm> algorithm_named(std::string_view text) {
  std::string name = lower_case(text);
  if (name.starts_with("sha2-")) name.erase(3, 2);
  if (name.starts_with("sha-")) name.erase(3, 1);
  for (const Algorithm algorithm : kAlgorithms) {
    if (name == name_of(algorithm)) return algorithm;
  }
  return std::nullopt;
}

// As PowerShell writes a file. Names are only labels, so they may lose what is not ASCII.
std::string from_utf16(std::string_view text) {
  const std::size_t low = text.starts_with("\xff\xfe") ? 0 : 1;
  std::string narrow;
  for (std::size_t at = 2; at + 1 < text.size(); at += 2) {
    narrow += text[at + 1 - low] == 0 ? text[at + low] : '?';
  }
  return narrow;
}

std::string shortened(std::string_view text) {
  constexpr std::size_t kLongest = 40;
  return std::string(text.substr(0, kLongest)) + (text.size() > kLongest ? "..." : "");
}

}  // namespace

Algorithm parse_algorithm(std::string_view text) {
  if (const auto algorithm = algorithm_named(text)) return *algorithm;
  throw InputError(fmt::format("'{}' is not sha1, sha256 or sha512", shortened(text)));
}

std::string in_hex(ByteView bytes) {
  std::string digits;
  for (const std::byte byte : bytes) {
    const auto value = std::to_integer<unsigned>(byte);
    digits += {kDigits[value / 16], kDigits[value % 16]};
  }
  return digits;
}

std::optional<Bytes> from_hex(std::string_view digits) {
  Bytes bytes;
  return append_hex(digits, bytes) ? std::optional(bytes) : std::nullopt;
}

std::string allowlist_line(std::string_view digest, std::string_view name) {
  std::string escaped;
  for (const char letter : name) {
    escaped += letter == '\n'   ? "\\n"
               : letter == '\r' ? "\\r"
               : letter == '\\' ? "\\\\"
                                : std::string(1, letter);
  }
  return fmt::format("{}{}  {}\n", escaped == name ? "" : "\\", digest, escaped);
}

void AllowlistReader::add(std::string_view name, std::string_view text) {
  std::string narrow;
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff"))
    text = narrow = from_utf16(text);
  const char end = text.ends_with('\0') ? '\0' : '\n';  // as by sha256sum --zero
  const std::size_t before = digests_.size();
  for (std::size_t number = 1; !text.empty(); ++number) {
    const std::string_view line = text.substr(0, text.find(end));
    text.remove_prefix(std::min(line.size() + 1, text.size()));
    try {
      add_line(line);
    } catch (const InputError& error) {
      throw InputError(fmt::format("{}:{}: line {} {}", name, number, number, error.what()));
    }
  }
  if (digests_.size() == before) {
    throw InputError(fmt::format("the allowlist {} has no digest", name));
  }
}

void AllowlistReader::add_line(std::string_view line) {
  // Joining files leaves their marks in the middle.
  if (line.starts_with(kByteOrderMark)) line.remove_prefix(kByteOrderMark.size());
  line = trim(line);
  if (line.find('\r') != std::string_view::npos)
    throw InputError("has a carriage return in its middle");
  if (line.empty() || line.starts_with('#')) return;
  if (line.starts_with('\\')) line.remove_prefix(1);

  const auto* const word_end = std::ranges::find_if(
      line, [](char letter) { return letter == ' ' || letter == '\t' || letter == '('; });
  std::string_view digits(line.begin(), word_end);
  std::optional<Algorithm> tagged;
  if (!std::ranges::all_of(digits, [](char letter) { return value_of(letter) >= 0; })) {
    const std::size_t equals = line.rfind('=');
    if (!trim({word_end, line.end()}).starts_with('(') || equals == std::string_view::npos ||
        !trim(line.substr(0, equals)).ends_with(')')) {
      throw InputError(fmt::format("begins with '{}', which is no digest", shortened(digits)));
    }
    tagged = algorithm_named(digits);
    if (!tagged) {
      throw InputError(fmt::format("is for {}, and not SHA1, SHA256 or SHA512", shortened(digits)));
    }
    digits = trim(line.substr(equals + 1));
  }

  const auto* const found = std::ranges::find(kAlgorithms, digits.size(),
                                              [](Algorithm each) { return 2 * size_of(each); });
  if (found == kAlgorithms.end() || tagged.value_or(*found) != *found) {
    const Algorithm wanted = tagged.value_or(algorithm_.value_or(Algorithm::kSha256));
    throw InputError(fmt::format("has a digest of {}, where {} has {}",
                                 counted(digits.size(), "digit"), name_of(wanted),
                                 2 * size_of(wanted)));
  }
  if (algorithm_.value_or(*found) != *found) {
    throw InputError(fmt::format("has a {} digest, but files are measured with {}", name_of(*found),
                                 name_of(algorithm_.value_or(*found))));
  }
  algorithm_ = *found;
  if (!append_hex(digits, digests_)) {
    throw InputError(fmt::format("ends with '{}', which is no digest", shortened(digits)));
  }
}

Bytes AllowlistReader::digests() const {
  const std::size_t size = size_of(algorithm_.value_or(Algorithm::kSha256));
  // The first bytes are at hand, and nearly always decide.
  using Entry = std::pair<std::uint64_t, const std::byte*>;
  std::vector<Entry> entries;
  entries.reserve(digests_.size() / size);
  for (std::size_t at = 0; at < digests_.size(); at += size) {
    entries.emplace_back(
        __builtin_bswap64(emulator::read_at<std::uint64_t>(digests_, at).value_or(0)),
        &digests_[at]);
  }
  const auto is_before = [size](const Entry& one, const Entry& other) {
    return one.first != other.first ? one.first < other.first
                                    : std::memcmp(one.second, other.second, size) < 0;
  };
  std::ranges::sort(entries, is_before);
  Bytes sorted;
  sorted.reserve(digests_.size());
  for (std::size_t i = 0; i < entries.size(); ++i) {
    if (i == 0 || is_before(entries[i - 1], entries[i])) {
      emulator::append(sorted, {entries[i].second, size});
    }
  }
  return sorted;
}

}  // namespace tools
