// Allowlists as text: what sha256sum and its relatives print. Failures throw InputError.
#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <string_view>

#include "emulator/bytes.h"
#include "sva/files.h"

namespace tools {

sva::Algorithm parse_algorithm(std::string_view text);
std::string in_hex(emulator::ByteView bytes);
// Nothing unless it is all pairs of hex digits.
std::optional<emulator::Bytes> from_hex(std::string_view digits);

// With its end, and escaped as sha256sum would.
std::string allowlist_line(std::string_view digest, std::string_view name);

class AllowlistReader {
 public:
  // Without an algorithm, the first digest decides.
  explicit AllowlistReader(std::optional<sva::Algorithm> algorithm) : algorithm_(algorithm) {}

  // `name` is for errors, which give the line too.
  void add(std::string_view name, std::string_view text);

  std::optional<sva::Algorithm> algorithm() const { return algorithm_; }
  // End to end, in rising order, each once.
  emulator::Bytes digests() const;

 private:
  void add_line(std::string_view line);

  std::optional<sva::Algorithm> algorithm_;
  emulator::Bytes digests_;
};

}  // namespace tools
