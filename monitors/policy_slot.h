// One policy through the run: waiting for the boot to end, then armed or refused.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "monitors/armed_policy.h"
#include "monitors/guest_os.h"
#include "monitors/monitor.h"
#include "monitors/rule_book.h"

namespace monitors {

class PolicySlot {
 public:
  // `reporting` alone decides what is logged. Without `enforcing`, it also decides what is denied.
  PolicySlot(sva::PolicyDefinition definition, RuleBook reporting,
             std::optional<RuleBook> enforcing = std::nullopt)
      : definition_(std::move(definition)),
        reporting_(std::move(reporting)),
        enforcing_(std::move(enforcing)) {}

  const std::string& name() const { return definition_.name; }
  const RuleBook& rules() const { return reporting_; }
  // What its saved state is filed under.
  std::string key() const;

  // By an observer that is another revision of it. It still denies, and logs nothing.
  void supersede() { is_superseded_ = true; }
  bool is_superseded() const { return is_superseded_; }

  PolicyStatus status() const;
  bool is_armed() const { return armed_ != nullptr; }

  struct Ruling {
    bool is_reported;
    Action action;
  };
  Ruling judge(const sva::Violation& report, sva::Virtual rip, const GuestOs& os);

  void arm(Hardware& hardware, GuestOs& os, Protection& protection, ArmedPolicy::Recorder recorder);
  void disarm();
  // Tells the sink when it armed, once: a snapshot may arm it many times.
  void announce(Sink& sink);

  // Of an armed policy. Loading throws emulator::InputError if the state does not fit.
  std::vector<std::byte> save();
  void load(std::span<const std::byte> saved);

 private:
  void visit(sva::StateVisitor& visitor);

  sva::PolicyDefinition definition_;
  RuleBook reporting_;
  std::optional<RuleBook> enforcing_;
  std::unique_ptr<ArmedPolicy> armed_;
  cpu::Steps armed_at_ = 0;
  std::string refusal_;
  bool announced_ = false;
  bool is_superseded_ = false;
};

}  // namespace monitors
