#include "tools/toml_reading.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>

#include "tools/files.h"
#include "tools/text.h"

namespace tools::toml_reading {

using emulator::InputError;

namespace {

// toml++ bounds the nesting of brackets, but overflows the stack on a key with very many parts.
void require_shallow_keys(const std::filesystem::path& file, std::string_view source) {
  constexpr int kMostDots = 256;
  std::size_t number = 0;
  for (const std::string& line : split(source, '\n')) {
    ++number;
    if (std::ranges::count(line, '.') > kMostDots) {
      throw InputError(fmt::format("{}:{}: a line may have at most {} dots; split it",
                                   file.string(), number, kMostDots));
    }
  }
}

}  // namespace

PlacedError::PlacedError(const toml::source_region& where, std::string_view problem)
    : InputError(
          fmt::format("{}:{}: {}", where.path ? *where.path : "", where.begin.line, problem)) {}

toml::table parse_file(const std::filesystem::path& file, std::string_view what) {
  constexpr std::uintmax_t kLargestFile = 1 << 20;
  require_readable_file(file);
  if (std::filesystem::file_size(file) > kLargestFile) {
    throw InputError(fmt::format("{} is too large to be {}, which has at most {} MiB",
                                 file.string(), what, kLargestFile >> 20));
  }
  const std::string source = read_file(file);
  if (source.find('\0') != std::string::npos) {
    throw InputError(fmt::format("{} is not UTF-8 text; save it as UTF-8", file.string()));
  }
  require_shallow_keys(file, source);
  try {
    return toml::parse(source, file.string());
  } catch (const toml::parse_error& error) {
    throw PlacedError(error.source(), error.description());
  }
}

void read_placed(const toml::key& key, const std::function<void()>& read) {
  try {
    read();
  } catch (const PlacedError&) {
    throw;
  } catch (const InputError& error) {
    throw PlacedError(key.source(), fmt::format("{}: {}", key.str(), error.what()));
  }
}

void read_table(Value node, const KeyReaders& readers, const KeyHint& hint) {
  for (const auto& entry : table(node)) {
    const toml::key& key = entry.first;
    const std::string name(key.str());
    if (const auto reader = readers.find(name); reader != readers.end()) {
      read_placed(key, [&] { reader->second(entry.second); });
      continue;
    }
    if (const std::string problem = hint(name); !problem.empty()) {
      throw PlacedError(key.source(), problem);
    }
    std::vector<std::string> known;
    for (const auto& choice : readers) known.push_back(choice.first);
    throw PlacedError(key.source(),
                      fmt::format("unknown key '{}'; {}", name, suggestion(name, known)));
  }
}

const toml::table& table(Value node) {
  if (!node.is_table()) throw InputError("this must be a table, written with single brackets");
  return *node.as_table();
}

void for_each_item(Value node, const std::function<void(Value)>& read) {
  if (const toml::array* items = node.as_array()) {
    for (Value item : *items) read(item);
  } else {
    read(node);
  }
}

std::string text(Value node) {
  if (!node.is_string()) throw InputError("this must be text, in quotes");
  return node.as_string()->get();
}

std::vector<std::string> texts(Value node) {
  std::vector<std::string> all;
  for_each_item(node, [&](Value item) { all.push_back(text(item)); });
  return all;
}

std::string number(Value node) {
  if (const auto* whole = node.as_integer()) return std::to_string(whole->get());
  if (const auto* real = node.as_floating_point()) return fmt::format("{}", real->get());
  throw InputError("this must be a number, without quotes");
}

bool boolean(Value node) {
  if (!node.is_boolean()) throw InputError("this must be true or false, without quotes");
  return node.as_boolean()->get();
}

}  // namespace tools::toml_reading
