#include "policies/routing/tokens.h"

#include "policies/routing/routes.h"

namespace policies::routing {
namespace {

bool is_in_word(char letter) {
  return (letter >= 'a' && letter <= 'z') || (letter >= 'A' && letter <= 'Z') ||
         (letter >= '0' && letter <= '9') || letter == '_';
}

bool continues_a_character(char byte) {
  return (static_cast<unsigned char>(byte) & 0xc0U) == 0x80;
}

class Scanner {
 public:
  explicit Scanner(std::string_view text) : rest_(text) {
    if (constexpr std::string_view kMark = "\xef\xbb\xbf"; rest_.starts_with(kMark)) {
      rest_.remove_prefix(kMark.size());
    }
  }

  Token next() {
    skip_blanks();
    Token token = place_;
    if (rest_.empty()) return token;
    if (rest_.front() == '"') {
      token.kind = Token::Kind::kText;
      token.value = quoted();
    } else if (is_in_word(rest_.front())) {
      token.kind = Token::Kind::kWord;
      while (!rest_.empty() && is_in_word(rest_.front())) token.value += take();
    } else {
      token.kind = Token::Kind::kSign;
      token.value = take();
      while (!rest_.empty() && continues_a_character(rest_.front())) token.value += take();
    }
    return token;
  }

 private:
  char take() {
    const char byte = rest_.front();
    if (byte == '\0') {
      Token nul = place_;
      nul.kind = Token::Kind::kSign;
      nul.value = "NUL";
      nul.refuse("text in UTF-8");
    }
    rest_.remove_prefix(1);
    if (byte == '\n' || (byte == '\r' && !rest_.starts_with('\n'))) {
      ++place_.line;
      place_.column = 1;
    } else if (!continues_a_character(byte)) {
      ++place_.column;
    }
    return byte;
  }

  bool is_at_line_end() const {
    return rest_.empty() || rest_.front() == '\n' || rest_.front() == '\r';
  }

  void skip_blanks() {
    while (!rest_.empty()) {
      if (rest_.front() == '#') {
        while (!is_at_line_end()) take();
      } else if (is_at_line_end() || rest_.front() == ' ' || rest_.front() == '\t') {
        take();
      } else {
        return;
      }
    }
  }

  // Backslashes stay, as they are for the pattern.
  std::string quoted() {
    std::string text;
    take();
    for (bool is_escaped = false; !is_at_line_end();) {
      const char byte = take();
      if (byte == '"' && !is_escaped) return text;
      is_escaped = byte == '\\' && !is_escaped;
      text += byte;
    }
    place_.refuse("a closing quote");
  }

  std::string_view rest_;
  Token place_;
};

}  // namespace

void Token::refuse(std::string_view wanted) const {
  const std::string found = kind == Kind::kEnd    ? "nothing more"
                            : kind == Kind::kText ? '"' + value + '"'
                                                  : "'" + value + "'";
  throw BadRoutes(std::to_string(line) + ":" + std::to_string(column) + ": expected " +
                  std::string(wanted) + ", but found " + found);
}

std::vector<Token> tokens_of(std::string_view text) {
  if (text.starts_with("\xff\xfe") || text.starts_with("\xfe\xff")) {
    throw BadRoutes("1:1: expected text in UTF-8, but found UTF-16");
  }
  Scanner scanner(text);
  std::vector<Token> tokens = {scanner.next()};
  while (tokens.back().kind != Token::Kind::kEnd) tokens.push_back(scanner.next());
  return tokens;
}

}  // namespace policies::routing
