// The routing language, as docs/routing.md describes it: which resources are private, and to whom.
#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>
#include <string>
#include <string_view>
#include <vector>

namespace policies::routing {

// The methods that can carry a resource's contents, or change them. The rest are always served.
enum class Method : std::uint8_t {
  kOpen,
  kRead,
  kWrite,
  kTruncate,
  kRename,
  kUnlink,
  kMap,
  kConnect,
  kBind,
};

std::string_view name_of(Method method);

struct Methods {
  std::uint32_t bits = 0;

  void add(Method method) { bits |= 1U << static_cast<unsigned>(method); }
  bool has(Method method) const { return (bits >> static_cast<unsigned>(method)) % 2 != 0; }
};

enum class Resource : std::uint8_t { kDisk, kNetwork, kUi };

struct Route {
  Resource resource = Resource::kDisk;
  std::string pattern = {};
  Methods methods = {};

  // `name` is a normal path, a socket's name, or "stdin", "stdout" or "stderr".
  bool matches(const std::string& name) const;
  // Whether a file in that folder, or further down, could match.
  bool reaches_below(const std::string& folder) const;
};

struct Section {
  using Words = std::vector<std::string>;

  std::string program = {};           // empty for every protected program
  std::vector<Words> arguments = {};  // any, if there are none
  std::optional<Words> environment = std::nullopt;
  std::vector<Route> routes = {};

  // What is wrong with a start of the program, if anything.
  std::optional<std::string> objection_to(const std::optional<Words>& given_arguments,
                                          const std::optional<Words>& given_environment) const;
};

struct Routes {
  std::vector<Section> sections;

  // Of any program.
  bool has(Resource resource) const;
  bool matches(Resource resource, const std::string& name) const;
};

// Its message begins "LINE:COLUMN: ".
class BadRoutes : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

Routes parse_routes(std::string_view text);

// Without `.`, `..` or doubled and final slashes. Links are the kernel's word, so none is followed.
std::string normal_path(std::string_view absolute);

}  // namespace policies::routing
