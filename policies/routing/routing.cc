// routing: the split trust of "Splitting Interfaces: Making Trust Between Applications and
// Operating Systems Configurable" (Proxos). A protected program's calls on the resources that its
// routes name are served here, and the rest by its kernel.
#include "policies/routing/routing.h"

#include <utility>

#include "policies/routing/handlers.h"
#include "policies/routing/router.h"

namespace policies {
namespace {

using namespace routing;  // NOLINT(google-build-using-namespace)

class Routing final : public sva::Policy {
 public:
  Routing(std::string routes, std::shared_ptr<Host> host)
      : routes_(std::move(routes)), host_(std::move(host)) {}

  void arm(sva::Context& context) override {
    if (!context.guest().symbol("linux_banner")) {
      throw sva::CannotArm("it knows the system calls of Linux only");
    }
    if (routes_.empty() || !host_) throw sva::CannotArm("it needs --routes");
    sva::Programs& programs = context.programs();
    auto* keeper = dynamic_cast<sva::RoutingKeeper*>(programs.keeper());
    if (keeper == nullptr) throw sva::CannotArm("it needs the policy ghost");
    const auto denies = [&context](std::string_view rule, std::string detail) {
      return !context.report({.rule = rule, .detail = std::move(detail)}).allows();
    };
    const auto key = [&programs] {
      return programs.keys().derive(std::as_bytes(std::span(kKeyPurpose)));
    };
    const auto secret = programs.secret();
    router_ = std::make_shared<Router>(
        PrivateOs{.routes = parse_routes(routes_),
                  .world = World(*host_),
                  .denies = denies,
                  .key = key,
                  .secret = std::string(Call::bytes_of(secret)),
                  .clocks = clock_offsets(context.guest(), host_->now().count())});
    keeper->route_by(router_);
  }

  void visit(sva::StateVisitor& visitor) override { router_->visit(visitor); }

 private:
  std::string routes_;
  std::shared_ptr<Host> host_;
  std::shared_ptr<Router> router_;
};

}  // namespace

sva::PolicyDefinition call_routing(const std::string& routes, const std::shared_ptr<Host>& host) {
  return {
      .name = "routing",
      .summary = "protected programs keep the files, sockets and terminal of --routes private",
      .make = [=] { return std::make_unique<Routing>(routes, host); },
      .rules = {{"file", "A private file holds what was last stored under its name."},
                {"identity",
                 "A private resource goes only to a program started as the routes say."},
                {"method", "A private resource is used only by the methods in its table."},
                {"descriptor", "The kernel gives out no descriptor that the program has open."}},
      .changes_the_run = true};
}

}  // namespace policies
