// One policy through the run: waiting for the boot to end, then armed or refused.
#pragma once

#include <cstddef>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "monitors/armed_policy.h"
#include "monitors/guest_os.h"
#include "monitors/monitor.h"

namespace monitors {

class PolicySlot {
 public:
  PolicySlot(sva::PolicyDefinition definition, Action action)
      : definition_(std::move(definition)), action_(action) {}

  const std::string& name() const { return definition_.name; }
  Action action() const { return action_; }
  // What its saved state is filed under.
  std::string key() const;
  PolicyStatus status() const;
  bool is_armed() const { return armed_ != nullptr; }

  void arm(Hardware& hardware, GuestOs& os, ArmedPolicy::Recorder recorder);
  void disarm();
  // Tells the sink when it armed, once: a snapshot may arm it many times.
  void announce(Sink& sink);

  // Of an armed policy. Loading throws emulator::InputError if the state does not fit.
  std::vector<std::byte> save();
  void load(std::span<const std::byte> saved);

 private:
  void visit(sva::StateVisitor& visitor);

  sva::PolicyDefinition definition_;
  Action action_;
  std::unique_ptr<ArmedPolicy> armed_;
  cpu::Steps armed_at_ = 0;
  std::string refusal_;
  bool announced_ = false;
};

}  // namespace monitors
