#include "policies/routing/routes.h"

#include <fnmatch.h>

#include <algorithm>
#include <array>
#include <cstddef>

namespace policies::routing {
namespace {

bool fits(const std::string& pattern, const std::string& text, int flags = 0) {
  return fnmatch(pattern.c_str(), text.c_str(), flags) == 0;
}

// A pattern that ends in a slash takes all that is below.
bool fits_path(const std::string& pattern, const std::string& path) {
  return pattern.ends_with('/') ? fits(pattern + "*", path, FNM_PATHNAME | FNM_LEADING_DIR)
                                : fits(pattern, path, FNM_PATHNAME);
}

std::string last_name_in(const std::string& path) {
  return path.substr(path.rfind('/') + 1);
}

}  // namespace

std::string_view name_of(Method method) {
  constexpr auto kNames = std::to_array<std::string_view>(
      {"open", "read", "write", "truncate", "rename", "unlink", "mmap", "connect", "bind"});
  return kNames.at(static_cast<std::size_t>(method));
}

bool Route::matches(const std::string& name) const {
  return pattern == name || fits_path(pattern, name);
}

bool Route::reaches_below(const std::string& folder) const {
  if (resource != Resource::kDisk) return false;
  if (folder == "/" || (pattern.ends_with('/') && matches(folder))) return true;
  for (std::size_t end = pattern.find('/', 1); end != std::string::npos;
       end = pattern.find('/', end + 1)) {
    if (fits_path(pattern.substr(0, end), folder)) return true;
  }
  return false;
}

std::optional<std::string> Section::objection_to(
    const std::optional<Words>& given_arguments,
    const std::optional<Words>& given_environment) const {
  // Some programs choose what to do by the name that they are called.
  const auto is_given = [&](const Words& wanted) {
    return given_arguments && !given_arguments->empty() &&
           last_name_in(given_arguments->front()) == last_name_in(program) &&
           std::equal(
               wanted.begin(), wanted.end(), given_arguments->begin() + 1, given_arguments->end(),
               [](const auto& pattern, const auto& argument) { return fits(pattern, argument); });
  };
  if (!arguments.empty() && std::ranges::none_of(arguments, is_given)) {
    return "its arguments are not those of the routes";
  }
  if (!environment) return std::nullopt;
  if (!given_environment) return "its environment could not be read";
  for (const std::string& variable : *given_environment) {
    if (std::ranges::none_of(*environment,
                             [&](const std::string& pattern) { return fits(pattern, variable); })) {
      return "the routes do not allow its variable " + variable.substr(0, variable.find('='));
    }
  }
  return std::nullopt;
}

bool Routes::has(Resource resource) const {
  return std::ranges::any_of(sections, [&](const Section& section) {
    return std::ranges::count(section.routes, resource, &Route::resource) != 0;
  });
}

bool Routes::matches(Resource resource, const std::string& name) const {
  return std::ranges::any_of(sections, [&](const Section& section) {
    return std::ranges::any_of(section.routes, [&](const Route& route) {
      return route.resource == resource && route.matches(name);
    });
  });
}

std::string normal_path(std::string_view absolute) {
  std::string path;
  while (!absolute.empty()) {
    const std::string_view name = absolute.substr(0, absolute.find('/'));
    absolute.remove_prefix(std::min(name.size() + 1, absolute.size()));
    if (name == "..") {
      path.resize(path.empty() ? 0 : path.rfind('/'));
    } else if (!name.empty() && name != ".") {
      path.append("/").append(name);
    }
  }
  return path.empty() ? "/" : path;
}

}  // namespace policies::routing
