// The tables follow each other, each aligned to 8 bytes in Linux and to 4 in Xen:
//
//   count, names, markers, [order]  tokens, token index
//
// `order`, three bytes a symbol, is there only in some Linux kernels before 6.4. A name is a length
// and that many token numbers, and its first letter is the symbol's type. Markers locate every
// 256th name. Only the tokens can be recognised by sight, because each digit stands for itself.
#include "monitors/symbols/compressed_names.h"

#include <array>
#include <cstdint>
#include <cstring>
#include <string>
#include <vector>

namespace monitors {
namespace {

using namespace std::string_view_literals;

constexpr std::string_view kDigitTokens =
    "0\0"
    "1\0"
    "2\0"
    "3\0"
    "4\0"
    "5\0"
    "6\0"
    "7\0"
    "8\0"
    "9\0"sv;
constexpr std::string_view kCodeTypes = "tTwW";
constexpr std::size_t kTokenCount = 256;
constexpr std::size_t kNamesPerMarker = 256;
constexpr std::size_t kOrderBytesPerSymbol = 3;
constexpr std::size_t kMaxNameSize = 512;

// Limits on hostile images. A distribution's kernel has some 200,000 symbols in 3 MiB of names.
constexpr std::uint32_t kMaxSymbols = 1U << 21;
constexpr std::size_t kMaxNameTableSize = std::size_t{32} << 20;
constexpr std::size_t kMaxExpandedSize = std::size_t{128} << 20;
constexpr unsigned kMaxDigitRuns = 1024;
constexpr unsigned kMaxTokenTables = 4;
constexpr unsigned kMaxNameTables = 64;

constexpr std::size_t aligned(std::size_t offset, std::size_t alignment) {
  return (offset + alignment - 1) / alignment * alignment;
}

// Zero outside the image, which includes offsets that wrapped below its start.
template <typename T>
T load(std::string_view image, std::size_t offset) {
  T value = 0;
  if (offset <= image.size() && sizeof value <= image.size() - offset) {
    std::memcpy(&value, &image[offset], sizeof value);
  }
  return value;
}

struct Tokens {
  std::size_t start = 0;
  std::size_t index_end = 0;
  std::array<std::string_view, kTokenCount> text = {};
};

struct Names {
  std::size_t count_offset = 0;
  std::vector<std::string_view> compressed;
};

// The token table around a run of digits, if the index after it agrees.
std::optional<Tokens> read_tokens(std::string_view image, std::size_t digits,
                                  std::size_t alignment) {
  const auto token_at = [image](std::size_t offset) {
    const std::string_view rest = offset < image.size() ? image.substr(offset, kMaxNameSize) : "";
    return rest.substr(0, rest.find('\0'));
  };
  std::size_t end = digits;
  for (std::size_t token = '0'; token < kTokenCount; ++token) {
    end += token_at(end).size() + 1;
  }
  const std::size_t index = aligned(end, alignment);
  const auto index_entry = [&](std::size_t token) {
    return load<std::uint16_t>(image, index + (token * sizeof(std::uint16_t)));
  };
  if (index_entry('0') > digits) {
    return std::nullopt;
  }
  Tokens tokens = {.start = digits - index_entry('0'),
                   .index_end = index + (kTokenCount * sizeof(std::uint16_t))};
  std::size_t next = tokens.start;
  for (std::size_t token = 0; token < kTokenCount; ++token) {
    if (tokens.start + index_entry(token) != next) {
      return std::nullopt;
    }
    tokens.text.at(token) = token_at(next);
    next += tokens.text.at(token).size() + 1;
  }
  if (next != end || tokens.start % alignment != 0) {
    return std::nullopt;
  }
  return tokens;
}

// Splits the names that follow `count_offset`, if they agree with the markers and end at them.
std::optional<Names> split_names(std::string_view image, std::size_t count_offset,
                                 std::size_t markers, std::size_t alignment) {
  constexpr std::size_t kLongName = 0x80;  // the length goes on in a second byte
  const std::size_t first = count_offset + alignment;
  const auto count = load<std::uint32_t>(image, count_offset);
  Names names = {.count_offset = count_offset, .compressed = {}};
  std::size_t next = first;
  for (std::size_t i = 0; i < count; ++i) {
    const std::size_t marker = markers + (i / kNamesPerMarker * sizeof(std::uint32_t));
    if (i % kNamesPerMarker == 0 && load<std::uint32_t>(image, marker) != next - first) {
      return std::nullopt;
    }
    std::size_t size = load<std::uint8_t>(image, next++);
    if (size >= kLongName) {
      size += (load<std::uint8_t>(image, next++) * kLongName) - kLongName;
    }
    if (size == 0 || size > kMaxNameSize || next + size > markers) {
      return std::nullopt;
    }
    names.compressed.push_back(image.substr(next, size));
    next += size;
  }
  if (aligned(next, alignment) != markers) {
    return std::nullopt;
  }
  return names;
}

// Whether `count` markers could start here: zero, and then a first step that 256 names can make.
bool plausible_markers(std::string_view image, std::size_t markers, std::size_t count) {
  const auto at = [&](std::size_t i) -> std::size_t {
    return load<std::uint32_t>(image, markers + (i * sizeof(std::uint32_t)));
  };
  return count > 1 && at(0) == 0 && at(1) >= 2 * kNamesPerMarker &&
         at(1) <= kMaxNameSize * kNamesPerMarker && at(count - 1) >= at(1);
}

// Searches down from the tokens for the count. Each candidate says where its markers must be.
std::optional<Names> find_names(std::string_view image, const Tokens& tokens,
                                std::size_t alignment) {
  unsigned tried = 0;
  for (std::size_t distance = alignment;
       distance <= tokens.start && distance <= kMaxNameTableSize && tried < kMaxNameTables;
       distance += alignment) {
    const std::size_t count_offset = tokens.start - distance;
    // With its padding, if it has any.
    const std::uint64_t count = alignment == sizeof(std::uint32_t)
                                    ? load<std::uint32_t>(image, count_offset)
                                    : load<std::uint64_t>(image, count_offset);
    if (count > kMaxSymbols) {
      continue;
    }
    const std::size_t marker_count = (count + kNamesPerMarker - 1) / kNamesPerMarker;
    for (const std::size_t order_size :
         {std::size_t{0}, aligned(count * kOrderBytesPerSymbol, alignment)}) {
      const std::size_t tail =
          aligned(marker_count * sizeof(std::uint32_t), alignment) + order_size;
      if (tail >= distance || !plausible_markers(image, tokens.start - tail, marker_count)) {
        continue;
      }
      ++tried;
      if (auto names = split_names(image, count_offset, tokens.start - tail, alignment)) {
        return names;
      }
    }
  }
  return std::nullopt;
}

std::optional<CompressedNames> expand(std::string_view image, const Tokens& tokens,
                                      std::size_t alignment) {
  const auto names = find_names(image, tokens, alignment);
  if (!names) {
    return std::nullopt;
  }
  CompressedNames result = {.start = names->count_offset, .end = tokens.index_end, .symbols = {}};
  std::size_t expanded_size = 0;
  for (const std::string_view compressed : names->compressed) {
    std::string name;
    for (const char token : compressed) {
      name += tokens.text.at(static_cast<unsigned char>(token));
    }
    expanded_size += name.size();
    if (name.empty() || expanded_size > kMaxExpandedSize) {
      return std::nullopt;
    }
    result.symbols.push_back(
        {.name = name.substr(1), .address = {}, .is_code = kCodeTypes.find(name[0]) != name.npos});
  }
  return result;
}

}  // namespace

std::optional<SymbolTable> find_compressed_names(std::span<const std::byte> image,
                                                 std::size_t alignment,
                                                 const AddressReader& read_addresses) {
  const std::string_view text(reinterpret_cast<const char*>(image.data()), image.size());
  unsigned token_tables = 0;
  std::size_t digits = text.find(kDigitTokens);
  for (unsigned runs = 0;
       digits != std::string_view::npos && runs < kMaxDigitRuns && token_tables < kMaxTokenTables;
       ++runs, digits = text.find(kDigitTokens, digits + 1)) {
    if (const auto tokens = read_tokens(text, digits, alignment)) {
      ++token_tables;
      const auto names = expand(text, *tokens, alignment);
      if (auto table = names ? read_addresses(*names) : std::nullopt) {
        return table;
      }
    }
  }
  return std::nullopt;
}

}  // namespace monitors
