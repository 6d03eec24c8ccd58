// side-channel: neither its page tables nor the cache tell the kernel which memory a protected
// program uses. The rules are listed at the end of this file.
#include "policies/ghost/side-channel/side_channel.h"

#include <algorithm>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "policies/ghost/companion.h"
#include "policies/ghost/side-channel/residence.h"
#include "sva/channels.h"

namespace policies {
namespace {

struct Defences {
  bool pages = false;
  bool cache = false;
};

// Half for the protected program and an eighth for the trusted layer: 8, 2 and 6 of 16.
void partition_cache(sva::Channels& channels) {
  constexpr std::uint64_t kFewestWays = 2;
  if (const auto ways = channels.cache_ways()) {
    channels.partition_cache(*ways / 2, std::max(*ways / 8, kFewestWays));
  }
}

class SideChannel final : public sva::Policy {
 public:
  explicit SideChannel(Defences defences) : defences_(defences) {}

  void arm(sva::Context& context) override {
    auto* host = dynamic_cast<ghost::CompanionHost*>(context.programs().keeper());
    if (host == nullptr) throw sva::CannotArm("it needs the policy ghost to be armed");
    slot_ = host->companion_slot();
    sva::Channels& channels = context.channels();
    if (defences_.pages) {
      if (slot_->companion != nullptr) throw sva::CannotArm("page tables are defended already");
      if (channels.paging_calls() == nullptr) {
        throw sva::CannotArm(
            "only Linux 5.14 and later can be asked to map pages in advance; side-channel-cache "
            "does without");
      }
      residence_.emplace(context, *slot_);
    } else if (!channels.cache_ways()) {
      throw sva::CannotArm("the machine has no cache; --cache gives it one");
    }
    if (defences_.cache) partition_cache(channels);
  }

  void visit(sva::StateVisitor& visitor) override {
    if (residence_) residence_->visit(visitor);
  }

 private:
  std::shared_ptr<ghost::CompanionSlot> slot_;
  Defences defences_;
  std::optional<side_channel::Residence> residence_;
};

}  // namespace

std::vector<sva::PolicyDefinition> side_channels() {
  const std::vector<sva::Rule> page_rules = {
      {"trace", "The kernel takes a protected program's page away only to move it or swap it."},
      {"withheld", "A protected program has all of its private pages whenever it runs."}};
  const auto define = [&](std::string name, std::string summary, Defences defences) {
    return sva::PolicyDefinition{
        .name = std::move(name),
        .summary = std::move(summary),
        .make = [defences] { return std::make_unique<SideChannel>(defences); },
        .rules = defences.pages ? page_rules : std::vector<sva::Rule>(),
        .changes_the_run = true};
  };
  return {define("side-channel",
                 "page tables and the cache do not show which memory protected programs use",
                 {.pages = true, .cache = true}),
          define("side-channel-pages", "its defence of page tables alone", {.pages = true}),
          define("side-channel-cache", "its partitioning of the cache alone", {.cache = true})};
}

}  // namespace policies
