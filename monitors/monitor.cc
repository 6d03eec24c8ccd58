#include "monitors/monitor.h"

#include <utility>

#include "monitors/armed_policy.h"
#include "monitors/guest_os.h"
#include "monitors/hardware.h"
#include "monitors/linux-guest/adapter.h"
#include "monitors/violation_table.h"

namespace monitors {
namespace {

class PublicVisitor final : public sva::StateVisitor {
 public:
  explicit PublicVisitor(cpu::StateVisitor& inner) : inner_(inner) {}

  bool loading() const override { return inner_.loading(); }
  void bytes(std::string_view name, std::span<std::byte> data) override {
    inner_.bytes(name, data);
  }

 private:
  cpu::StateVisitor& inner_;
};

}  // namespace

class Monitor::Implementation {
 public:
  Implementation(std::unique_ptr<Hardware> hardware, MonitorOptions options, Sink& sink)
      : hardware_(std::move(hardware)),
        sink_(sink),
        audit_(options.audit),
        stop_on_violation_(options.stop_on_violation),
        violations_(*hardware_, sink, audit_ ? Action::kAudited : Action::kDenied),
        patching_(options.policies.empty() ? Patching::kIgnore : Patching::kFollow),
        os_(make_adapter()) {
    for (sva::PolicyDefinition& definition : options.policies) {
      slots_.push_back({.definition = std::move(definition)});
    }
    if (!slots_.empty() && !options.probe_bitcode.empty()) {
      hardware_->add_probe_bitcode(options.probe_bitcode);
    }
  }

  Summary finish() {
    violations_.flush();
    Summary summary = {
        .policies = {}, .violations = violations_.total(), .stop_cause = stop_cause_};
    for (const Slot& slot : slots_) {
      summary.policies.push_back(
          {.name = slot.definition.name,
           .armed_at = slot.armed ? std::optional(booted_at_) : std::nullopt,
           .why_not_armed = os_->has_booted() ? slot.refusal : os_->why_not_booted()});
    }
    return summary;
  }

  void visit(sva::StateVisitor& visitor) {
    if (visitor.loading()) {
      for (Slot& slot : slots_) {
        slot.armed.reset();
      }
      os_ = make_adapter();
      stop_cause_ = StopCause::kNone;
    }
    os_->visit(visitor);
    visitor.field("booted at", booted_at_);
    if (visitor.loading() && os_->has_booted()) {
      arm_policies();
    }
    for (const Slot& slot : slots_) {
      if (slot.armed) {
        slot.armed->visit(visitor);
      }
    }
  }

 private:
  struct Slot {
    sva::PolicyDefinition definition;
    std::unique_ptr<ArmedPolicy> armed = nullptr;
    std::string refusal = {};
    bool announced = false;  // loading a snapshot arms it again, but the log hears of it once
  };

  std::unique_ptr<GuestOs> make_adapter() {
    const auto booted = [this] {
      booted_at_ = hardware_->position();
      arm_policies();
    };
    const auto panicked = [this] { stop(StopCause::kKernelPanic, "the guest's kernel panicked"); };
    return linux_guest::make_adapter(*hardware_, {.booted = booted, .panicked = panicked},
                                     patching_);
  }

  void arm_policies() {
    for (Slot& slot : slots_) {
      try {
        slot.armed = std::make_unique<ArmedPolicy>(slot.definition.make(), *hardware_, *os_,
                                                   [this, &slot](const sva::Violation& report) {
                                                     return record(slot.definition.name, report);
                                                   });
      } catch (const sva::CannotArm& refusal) {
        slot.refusal = refusal.what();
        continue;
      }
      if (!std::exchange(slot.announced, true)) {
        sink_.armed(slot.definition.name, booted_at_);
      }
    }
  }

  bool record(std::string_view policy, const sva::Violation& report) {
    violations_.add(policy, report, *os_);
    if (stop_on_violation_) {
      stop(StopCause::kViolation, "a policy was violated");
    }
    return !audit_;
  }

  void stop(StopCause cause, const char* reason) {
    if (stop_cause_ == StopCause::kNone) {
      stop_cause_ = cause;
    }
    hardware_->request_stop(reason);
  }

  std::unique_ptr<Hardware> hardware_;
  Sink& sink_;
  bool audit_;
  bool stop_on_violation_;
  ViolationTable violations_;
  Patching patching_;
  std::unique_ptr<GuestOs> os_;
  std::vector<Slot> slots_;
  cpu::Steps booted_at_ = 0;
  StopCause stop_cause_ = StopCause::kNone;
};

Monitor::Monitor(emulator::Machine& machine, MonitorOptions options, Sink& sink)
    : Monitor(hardware_of(machine), std::move(options), sink) {}

Monitor::Monitor(std::unique_ptr<Hardware> hardware, MonitorOptions options, Sink& sink)
    : implementation_(
          std::make_unique<Implementation>(std::move(hardware), std::move(options), sink)) {}

Monitor::~Monitor() = default;

Summary Monitor::finish() {
  return implementation_->finish();
}

void Monitor::visit(cpu::StateVisitor& visitor) {
  PublicVisitor public_visitor(visitor);
  implementation_->visit(public_visitor);
}

}  // namespace monitors
