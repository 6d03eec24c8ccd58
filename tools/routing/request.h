// What a user asks of the policy routing. Failures throw InputError.
#pragma once

#include <filesystem>
#include <string>

#include "tools/run/settings.h"

namespace tools {

class OptionParser;

// --trusted-terminal and --route-to, which no recording keeps.
void add_routing_host_options(OptionParser& parser, RoutingSettings& routing);

// Its text, which is known to be right.
std::string read_routes(const std::filesystem::path& file);
// Turns the policy on, and the one that it rests on.
void use_routes(const std::string& routes, RunSettings& settings);
// Once all settings are known: refuses those that cannot work, and warns of weak ones.
void check_routing(RunSettings& settings);
// Only the part of that which is about --protect.
void check_routed_programs(const RunSettings& settings);

}  // namespace tools
