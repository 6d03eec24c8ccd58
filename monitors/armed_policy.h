// One policy with its hooks: the other side of sva::Context.
#pragma once

#include <functional>
#include <memory>
#include <utility>
#include <vector>

#include "monitors/hooks.h"
#include "monitors/monitor.h"
#include "sva/policy.h"

namespace monitors {

class ArmedPolicy final : private sva::Context {
 public:
  using Recorder = std::function<bool(const sva::Violation&)>;  // true to deny

  // Passes on sva::CannotArm, and then leaves no hook behind.
  ArmedPolicy(std::unique_ptr<sva::Policy> policy, Hardware& hardware, const sva::Guest& guest,
              Recorder recorder)
      : guest_(guest),
        recorder_(std::move(recorder)),
        policy_(std::move(policy)),
        hooks_(hardware) {
    policy_->arm(*this);
  }

  void visit(sva::StateVisitor& visitor) { policy_->visit(visitor); }
  const std::vector<UnarmedRule>& unarmed_rules() const { return unarmed_rules_; }

 private:
  const sva::Guest& guest() const override { return guest_; }
  void watch(sva::PhysicalRange bytes, sva::Access access, Watcher watcher) override {
    hooks_.watch(bytes, access, std::move(watcher));
  }
  void add_probe(const sva::ProbeFilter& filter, ProbeFunction function, void* owner) override {
    hooks_.probe(filter, function, owner);
  }
  void leave_unarmed(std::string_view rule, std::string_view why) override {
    unarmed_rules_.push_back({.rule = std::string(rule), .why = std::string(why)});
  }
  bool record(const sva::Violation& violation) override { return recorder_(violation); }

  const sva::Guest& guest_;
  Recorder recorder_;
  std::vector<UnarmedRule> unarmed_rules_;
  std::unique_ptr<sva::Policy> policy_;
  Hooks hooks_;
};

}  // namespace monitors
