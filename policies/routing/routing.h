#pragma once

#include <memory>
#include <string>

#include "sva/policy.h"

namespace policies {

namespace routing {
class Host;
}

// `routes` is a text that parse_routes accepts. The policy comes after ghost in a run's list.
sva::PolicyDefinition call_routing(const std::string& routes = {},
                                   const std::shared_ptr<routing::Host>& host = nullptr);

}  // namespace policies
