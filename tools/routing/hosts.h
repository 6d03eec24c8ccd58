// Who answers the policy routing. A run asks the host and journals each answer that is not empty;
// a replay has only the journal, so it changes nothing of the host's and needs nothing of it.
#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "emulator/input/journal.h"
#include "policies/routing/host.h"
#include "tools/run/settings.h"

namespace tools {

// If the policy is among the options.
void give_live_host(monitors::MonitorOptions& options, const RunSettings& settings,
                    const emulator::Machine& machine, std::function<void(std::string)> record);

class RecordedHost final : public policies::routing::Host {
 public:
  // Takes the answers out of `journal`, since they are not due at any position.
  explicit RecordedHost(std::vector<emulator::JournalEntry>& journal);

  // Before the policy arms.
  void follow(const emulator::Machine& machine) { machine_ = &machine; }

  std::string ask(const policies::routing::Request& request) override;
  std::chrono::nanoseconds now() const override { return machine_->now(); }

 private:
  const emulator::Machine* machine_ = nullptr;
  std::map<std::uint64_t, std::string> answers_;
};

void give_host(monitors::MonitorOptions& options, const RunSettings& settings,
               const std::shared_ptr<policies::routing::Host>& host);

}  // namespace tools
