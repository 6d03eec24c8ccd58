// Cuts a routes file into words, quoted texts and signs. Failures throw BadRoutes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace policies::routing {

struct Token {
  enum class Kind : std::uint8_t { kWord, kText, kSign, kEnd };

  Kind kind = Kind::kEnd;
  std::string value = {};  // of a text, without its quotes
  std::size_t line = 1;
  std::size_t column = 1;

  // "expected WANTED, but found THIS", at its place.
  [[noreturn]] void refuse(std::string_view wanted) const;
};

// The last is the end.
std::vector<Token> tokens_of(std::string_view text);

}  // namespace policies::routing
