#include "tools/routing/request.h"

#include <fmt/core.h>

#include <algorithm>

#include "emulator/input_error.h"
#include "policies/routing/routes.h"
#include "tools/commands/option_parser.h"
#include "tools/files.h"
#include "tools/keys/state_folder.h"
#include "tools/output.h"
#include "tools/routing/trusted_terminal.h"

namespace tools {
namespace {

namespace routing = policies::routing;
using emulator::InputError;
using routing::Resource;

routing::Routes parsed(const std::string& text, const std::string& name) {
  try {
    return routing::parse_routes(text);
  } catch (const routing::BadRoutes& error) {
    throw InputError(fmt::format("{}:{}", name, error.what()));
  }
}

bool is_on(const RunSettings& settings) {
  return std::ranges::count(settings.policies, "routing", &PolicyChoice::name) != 0;
}

// Policies arm in the order of their list.
void put_after_ghost(RunSettings& settings) {
  choose(settings.policies, {.name = "ghost", .named = true});
  choose(settings.policies, {.name = "routing", .named = true});
  const auto own = std::ranges::find(settings.policies, "routing", &PolicyChoice::name);
  std::rotate(own, own + 1, settings.policies.end());
}

}  // namespace

void check_routed_programs(const RunSettings& settings) {
  const routing::Routes routes = parsed(settings.routing.routes, "the recorded routes");
  // A snapshot is often made before it is known what will run.
  if (settings.protect.empty() && !settings.save) {
    throw InputError("--routes needs a program to route: give --protect PATH=HOSTFILE");
  }
  for (const routing::Section& section : routes.sections) {
    if (!section.program.empty() && !settings.protect.empty() &&
        std::ranges::count(settings.protect, section.program, &ProtectedProgram::path) == 0) {
      throw InputError(fmt::format("the routes are for {0}, which needs --protect {0}=HOSTFILE",
                                   section.program));
    }
  }
  for (const ProtectedProgram& program : settings.protect) {
    const auto serves_it = [&](const routing::Section& section) {
      return !section.routes.empty() &&
             (section.program.empty() || section.program == program.path);
    };
    if (!program.pin.empty() || std::ranges::none_of(routes.sections, serves_it)) continue;
    say(fmt::format(
        "warning: {0} is not pinned, so root can put any program in its place and get what is "
        "routed to it; use --protect {0}=HOSTFILE",
        program.path));
  }
}

void add_routing_host_options(OptionParser& parser, RoutingSettings& routing) {
  parser.option("--trusted-terminal", "TTY", "Another terminal of the host's, for UI routes",
                [&](const std::string& text) {
                  routing.terminal.reset();
                  routing.terminal = open_trusted_terminal(text);
                });
  parser.repeated_option(
      "--route-to", "SOCKET=PORT",
      "Lead a private socket to this loopback port of the host's; may be repeated",
      [&](const std::string& text) {
        const std::size_t sign = text.rfind('=');
        if (sign == std::string::npos) {
          throw InputError(fmt::format("'{}' is not such as tcp:10.0.0.1:80=8080", text));
        }
        routing.host_ports[text.substr(0, sign)] =
            parse_whole_number(text.substr(sign + 1), 1, UINT16_MAX);
      });
}

std::string read_routes(const std::filesystem::path& file) {
  std::string text = read_file(file);
  parsed(text, file.string());
  return text;
}

void use_routes(const std::string& routes, RunSettings& settings) {
  // Its processes hold what those gave them.
  if (!settings.routing.routes.empty() && settings.routing.routes != routes) {
    throw InputError(fmt::format("the snapshot {} has other routes, which cannot be changed",
                                 settings.restore.string()));
  }
  settings.routing.routes = routes;
  put_after_ghost(settings);
}

void check_routing(RunSettings& settings) {
  const auto& [text, terminal, host_ports] = settings.routing;
  if (!is_on(settings)) {
    if (terminal) throw InputError("--trusted-terminal needs --routes FILE");
    if (!host_ports.empty()) throw InputError("--route-to needs --routes FILE");
    return;
  }
  if (text.empty()) throw InputError("the policy routing needs --routes FILE");
  put_after_ghost(settings);
  const routing::Routes routes = parsed(text, "the recorded routes");
  if (routes.has(Resource::kUi) != (terminal != nullptr)) {
    throw InputError(terminal ? "--trusted-terminal needs a UI rule in the routes"
                              : "the routes have a UI rule, which needs --trusted-terminal TTY");
  }
  for (const auto& [name, port] : host_ports) {
    if (routes.matches(Resource::kNetwork, name) && name.find_first_of("*?") == std::string::npos) {
      continue;
    }
    throw InputError(fmt::format("--route-to: '{}' is not one socket of a NETWORK rule", name));
  }
  if (routes.has(Resource::kDisk)) keys::StateFolder(settings.state).key();
  check_routed_programs(settings);
}

}  // namespace tools
