// Reads the routing language.
#include <arpa/inet.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstddef>
#include <map>
#include <set>
#include <utility>

#include "policies/routing/routes.h"
#include "policies/routing/tokens.h"

namespace policies::routing {
namespace {

using Kind = Token::Kind;
using enum Method;

constexpr auto kAlwaysServed = std::to_array<std::string_view>(
    {"close", "lseek", "stat", "fstat", "fsync", "ioctl", "poll", "listen", "accept", "shutdown"});

Methods table_of(std::initializer_list<Method> list) {
  Methods methods;
  for (const Method method : list) methods.add(method);
  return methods;
}

std::map<std::string, Methods> built_in_tables() {
  const Methods socket = table_of({kConnect, kBind, kRead, kWrite});
  return {{"priv_fs", table_of({kOpen, kRead, kWrite, kTruncate, kRename, kUnlink, kMap})},
          {"priv_readonly", table_of({kOpen, kRead, kMap})},
          {"priv_unix", socket},
          {"priv_tcp", socket},
          {"priv_ui", table_of({kOpen, kRead, kWrite})}};
}

bool has_wildcard(std::string_view text) {
  return text.find_first_of("*?[") != std::string_view::npos;
}

std::string path_pattern(const Token& token, std::string text) {
  if (!text.starts_with('/')) token.refuse("a full path, which begins with /");
  if (text.ends_with("/**")) text.resize(text.size() - 2);
  if (text.find("**") != std::string::npos) token.refuse("** only as the last name of a path");
  const std::string path = normal_path(text);
  return text.ends_with('/') && path != "/" ? path + "/" : path;
}

// As the names of sockets are written, or else it would silently match nothing.
std::optional<std::string> host_pattern(const std::string& host) {
  const bool is_version_6 = host.starts_with('[') && host.ends_with(']');
  if (!is_version_6 && has_wildcard(host)) {
    return host.find_first_not_of("0123456789.*?[]-") == std::string::npos ? std::optional(host)
                                                                           : std::nullopt;
  }
  const int family = is_version_6 ? AF_INET6 : AF_INET;
  const std::string bare = is_version_6 ? host.substr(1, host.size() - 2) : host;
  in6_addr address = {};
  std::array<char, INET6_ADDRSTRLEN> text = {};
  if (inet_pton(family, bare.c_str(), &address) != 1) return std::nullopt;
  inet_ntop(family, &address, text.data(), text.size());
  return is_version_6 ? "\\[" + std::string(text.data()) + "\\]" : text.data();
}

std::string socket_pattern(const Token& token) {
  const std::string& text = token.value;
  if (text.starts_with("unix:@")) return text;
  if (text.starts_with("unix:")) return "unix:" + path_pattern(token, text.substr(5));
  const std::size_t colon = text.rfind(':');
  if (!text.starts_with("tcp:") || colon < 4) token.refuse(R"("unix:PATH" or "tcp:ADDRESS:PORT")");
  const auto host = host_pattern(text.substr(4, colon - 4));
  if (!host) token.refuse("an address in numbers, such as 10.0.0.1, [::1] or *");
  const std::string port = text.substr(colon + 1);
  std::uint16_t number = 0;
  std::from_chars(port.data(), port.data() + port.size(), number);
  if (port != "*" && (number == 0 || port != std::to_string(number))) {
    token.refuse("a port from 1 to 65535, or *");
  }
  return "tcp:" + *host + ":" + port;
}

class Parser {
 public:
  explicit Parser(std::string_view text) : tokens_(tokens_of(text)) {}

  Routes parse() {
    routes_.sections.emplace_back();
    while (peek().kind != Kind::kEnd) {
      declaration();
      skips(";");
    }
    if (uses_.empty()) peek().refuse("a DISK, NETWORK or UI rule");
    for (const auto& [section, route, name] : uses_) {
      const auto table = tables_.find(name.value);
      if (table == tables_.end()) {
        name.refuse(
            "a table of this file, or priv_fs, priv_readonly, priv_unix, priv_tcp or priv_ui");
      }
      Route& named = routes_.sections[section].routes[route];
      const Methods methods = named.methods = table->second;
      if (named.resource == Resource::kDisk && !methods.has(kOpen))
        name.refuse("a table with .open");
      if (named.resource == Resource::kNetwork && !methods.has(kConnect) && !methods.has(kBind)) {
        name.refuse("a table with .connect or .bind");
      }
    }
    return std::move(routes_);
  }

 private:
  // A table may be defined after it is used.
  struct Use {
    std::size_t section = 0;
    std::size_t route = 0;
    Token table;
  };

  const Token& peek() const { return tokens_[next_]; }
  bool is_at(std::string_view sign) const {
    return peek().kind == Kind::kSign && peek().value == sign;
  }
  bool skips(std::string_view sign) {
    const bool is_there = is_at(sign);
    if (is_there) ++next_;
    return is_there;
  }
  void expect(const std::string& sign) {
    if (!skips(sign)) peek().refuse("'" + sign + "'");
  }
  const Token& expect(Kind kind, std::string_view wanted) {
    if (peek().kind != kind) peek().refuse(wanted);
    return tokens_[next_++];
  }

  // "(...), (...)", with `inside` reading what each holds.
  template <typename Inside>
  void tuples(Inside inside) {
    do {
      expect("(");
      inside();
      expect(")");
    } while (skips(",") && is_at("("));
    if (is_at("(")) peek().refuse("','");
  }

  Section::Words texts() {
    Section::Words words;
    while (!is_at(")")) {
      words.push_back(expect(Kind::kText, "a text in double quotes, or ')'").value);
      if (!skips(",")) break;
    }
    return words;
  }

  void declaration() {
    constexpr std::string_view kWanted =
        "DISK, NETWORK, UI, PROGRAM, ARGUMENTS, ENVIRONMENT or a method table";
    const std::map<std::string, Resource> resources = {
        {"DISK", Resource::kDisk}, {"NETWORK", Resource::kNetwork}, {"UI", Resource::kUi}};
    const Token& word = expect(Kind::kWord, kWanted);
    if (skips("=")) return table(word);
    const auto resource = resources.find(word.value);
    const bool is_condition = word.value == "ARGUMENTS" || word.value == "ENVIRONMENT";
    if (resource == resources.end() && word.value != "PROGRAM" && !is_condition) {
      word.refuse(kWanted);
    }
    expect(":");
    if (resource != resources.end()) return tuples([&] { route(resource->second); });
    if (!is_condition) return program();
    Section& section = routes_.sections.back();
    if (section.program.empty()) word.refuse("a PROGRAM line first");
    tuples([&] {
      Section::Words words = texts();
      if (word.value == "ARGUMENTS") return section.arguments.push_back(std::move(words));
      if (!section.environment) section.environment.emplace();
      section.environment->insert(section.environment->end(), words.begin(), words.end());
    });
  }

  void program() {
    expect("(");
    const Token& path = expect(Kind::kText, "a program's path in double quotes");
    if (!path.value.starts_with('/')) path.refuse("a full path, which begins with /");
    expect(")");
    routes_.sections.push_back({.program = normal_path(path.value)});
  }

  std::string stream() {
    const std::string& name = peek().value;
    if (name != "*" && name != "stdin" && name != "stdout" && name != "stderr") {
      peek().refuse("*, stdin, stdout or stderr");
    }
    ++next_;
    return name;
  }

  void route(Resource resource) {
    Route route = {.resource = resource};
    if (resource == Resource::kUi) {
      route.pattern = stream();
    } else if (resource == Resource::kDisk) {
      const Token& path = expect(Kind::kText, "a path in double quotes");
      route.pattern = path_pattern(path, path.value);
    } else {
      route.pattern = socket_pattern(expect(Kind::kText, "a socket's name in double quotes"));
    }
    expect(",");
    std::vector<Route>& routes = routes_.sections.back().routes;
    uses_.push_back({.section = routes_.sections.size() - 1,
                     .route = routes.size(),
                     .table = expect(Kind::kWord, "the name of a method table")});
    routes.push_back(std::move(route));
  }

  void table(const Token& name) {
    if (!defined_.insert(name.value).second) name.refuse("a table that is not defined yet");
    Methods methods;
    expect("{");
    while (!skips("}")) {
      if (!skips(".")) peek().refuse("a method, such as .read = priv_read, or '}'");
      const Token& method = expect(Kind::kWord, "a method's name");
      add(method, methods);
      expect("=");
      const std::string wanted = "priv_" + method.value;
      if (const Token& given = expect(Kind::kWord, wanted); given.value != wanted) {
        given.refuse(wanted);
      }
      if (!skips(",") && !is_at("}")) peek().refuse("',' or '}'");
    }
    tables_[name.value] = methods;
  }

  static void add(const Token& name, Methods& methods) {
    std::string choices;
    for (const Method method :
         {kOpen, kRead, kWrite, kTruncate, kRename, kUnlink, kMap, kConnect, kBind}) {
      if (name_of(method) == name.value) return methods.add(method);
      choices.append(name_of(method)).append(", ");
    }
    for (const std::string_view method : kAlwaysServed) {
      if (method == name.value) return;
      choices.append(method).append(", ");
    }
    name.refuse("one of " + choices.substr(0, choices.size() - 2));
  }

  std::vector<Token> tokens_;
  std::size_t next_ = 0;
  Routes routes_;
  std::map<std::string, Methods> tables_ = built_in_tables();
  std::set<std::string> defined_;
  std::vector<Use> uses_;
};

}  // namespace

Routes parse_routes(std::string_view text) {
  return Parser(text).parse();
}

}  // namespace policies::routing
