#include "monitors/policy_slot.h"

#include <fmt/core.h>

#include <algorithm>
#include <utility>

#include "emulator/bytes.h"
#include "emulator/input_error.h"

namespace monitors {
namespace {

struct Saver final : sva::StateVisitor {
  bool loading() const override { return false; }
  void bytes(std::string_view /*name*/, std::span<std::byte> data) override {
    emulator::append(saved, data);
  }
  emulator::Bytes saved;
};

struct Loader final : sva::StateVisitor {
  bool loading() const override { return true; }
  void bytes(std::string_view /*name*/, std::span<std::byte> data) override {
    if (data.size() > rest.size()) {
      throw emulator::InputError("the saved state of a policy is too short");
    }
    std::ranges::copy(rest.first(data.size()), data.begin());
    rest = rest.subspan(data.size());
  }
  emulator::ByteView rest;
};

}  // namespace

std::string PolicySlot::key() const {
  return fmt::format("{} {}", definition_.name, definition_.revision);
}

PolicyStatus PolicySlot::status() const {
  PolicyStatus status = {.name = name(),
                         .armed_at = std::nullopt,
                         .why_not_armed = refusal_,
                         .relaxations = reporting_.uses()};
  if (armed_) {
    status.armed_at = armed_at_;
    status.unarmed_rules = armed_->unarmed_rules();
    std::erase_if(status.unarmed_rules,
                  [this](const UnarmedRule& unarmed) { return reporting_.is_off(unarmed.rule); });
  }
  return status;
}

PolicySlot::Ruling PolicySlot::judge(const sva::Violation& report, sva::Virtual rip,
                                     const GuestOs& os) {
  const std::optional<Action> reported = reporting_.judge(report, rip, os);
  const std::optional<Action> enforced = enforcing_ ? enforcing_->judge(report, rip, os) : reported;
  return {.is_reported = reported && !is_superseded_,
          .action = enforced.value_or(Action::kAudited)};
}

void PolicySlot::arm(Hardware& hardware, GuestOs& os, Protection& protection,
                     ArmedPolicy::Recorder recorder) {
  disarm();
  try {
    armed_ =
        std::make_unique<ArmedPolicy>(definition_, hardware, os, protection, std::move(recorder));
    armed_at_ = hardware.position();
  } catch (const sva::CannotArm& refusal) {
    refusal_ = refusal.what();
  }
}

void PolicySlot::disarm() {
  armed_.reset();
  refusal_.clear();
}

void PolicySlot::announce(Sink& sink) {
  if (armed_ && !is_superseded_ && !std::exchange(announced_, true)) {
    sink.armed(name(), armed_at_);
    for (const OwnTable& table : armed_->tables()) {
      sink.has_table(table.shape());
    }
  }
}

std::vector<std::byte> PolicySlot::save() {
  Saver saver;
  visit(saver);
  return std::move(saver.saved);
}

void PolicySlot::load(std::span<const std::byte> saved) {
  Loader loader;
  loader.rest = saved;
  visit(loader);
}

void PolicySlot::visit(sva::StateVisitor& visitor) {
  visitor.field("armed at", armed_at_);
  armed_->visit(visitor);
  // What passed under other terms, as in an audit, is judged again under these.
  const std::string terms = (enforcing_ ? *enforcing_ : reporting_).terms();
  std::vector<char> saved_terms(terms.begin(), terms.end());
  visitor.field("terms", saved_terms);
  armed_->passed_mappings().visit(visitor);
  if (!std::ranges::equal(saved_terms, terms)) {
    armed_->passed_mappings().clear();
  }
}

}  // namespace monitors
