#include "monitors/armed_policy.h"

#include <stdexcept>
#include <utility>

#include "monitors/devices/device_hooks.h"
#include "monitors/programs/call_watch.h"
#include "monitors/programs/channel_monitor.h"
#include "monitors/programs/program_monitor.h"
#include "monitors/vmx/vmx_hooks.h"

namespace monitors {

ArmedPolicy::ArmedPolicy(const sva::PolicyDefinition& definition, Hardware& hardware, GuestOs& os,
                         Protection& protection, Recorder recorder)
    : name_(definition.name),
      hardware_(hardware),
      os_(os),
      protection_(protection),
      recorder_(std::move(recorder)),
      policy_(definition.make()),
      hooks_(hardware) {
  policy_->arm(*this);
  is_armed_ = true;
}

ArmedPolicy::~ArmedPolicy() = default;

void ArmedPolicy::visit(sva::StateVisitor& visitor) {
  policy_->visit(visitor);
  if (devices_) {
    devices_->visit(visitor);
  }
  if (vmx_) {
    vmx_->visit(visitor);
  }
  if (calls_) {
    calls_->visit(visitor);
  }
}

sva::Devices& ArmedPolicy::devices() {
  if (!devices_) {
    devices_ = std::make_unique<DeviceHooks>(hardware_, os_);
  }
  return *devices_;
}

sva::Vmx& ArmedPolicy::vmx() {
  if (!vmx_) {
    vmx_ = std::make_unique<VmxHooks>(hardware_, os_, vetted_);
  }
  return *vmx_;
}

sva::Programs& ArmedPolicy::programs() {
  if (!programs_) {
    programs_ = monitor_programs(hardware_, os_, protection_);
  }
  return *programs_;
}

sva::Channels& ArmedPolicy::channels() {
  if (!channels_) {
    channels_ = monitor_channels(hardware_, os_);
  }
  return *channels_;
}

void ArmedPolicy::watch(sva::PhysicalRange bytes, sva::Access access, Watcher watcher) {
  hooks_.watch(bytes, access, std::move(watcher));
}

void ArmedPolicy::watch(sva::FrameType type, sva::Access access, Watcher watcher) {
  if (type != sva::FrameType::kCode && type != sva::FrameType::kReadOnlyData) {
    throw sva::CannotArm("only code and read-only data can be watched by type");
  }
  frame_watches_.emplace_back(hardware_, os_.map(), type, access, std::move(watcher));
}

void ArmedPolicy::vet_mappings(std::function<sva::Verdict(sva::MappingUse&)> vetter) {
  os_.page_tables().follow();  // first, so that it hears of each walk before the vetter does
  hooks_.vet([this, vetter = std::move(vetter)](cpu::MappingUse& use) {
    sva::MappingUse shown = {.page = sva::Virtual(use.page.value()),
                             .frame = sva::Physical(use.frame.value()),
                             .is_fetch = use.access == cpu::Access::kFetch,
                             .by_user = use.by_user,
                             .user_page = use.user_page};
    vetted_ = shown;
    const sva::Verdict verdict = vetter(shown);
    vetted_.reset();
    use.frame = cpu::Physical(shown.frame.value());
    return static_cast<cpu::Verdict>(verdict.code());
  });
}

void ArmedPolicy::on_code_change(std::function<void(const sva::CodeRegion&, bool)> listener) {
  subscriptions_.emplace_back(
      os_.map(), [listener = std::move(listener)](const Region& region, KernelMap::Change change,
                                                  bool is_loading) {
        if (region.type == sva::FrameType::kCode && !is_loading) {
          listener(region, change == KernelMap::Change::kAdded);
        }
      });
}

void ArmedPolicy::add_probe(const sva::ProbeFilter& filter, ProbeFunction function, void* owner) {
  hooks_.probe(filter, function, owner);
}

CallWatch& ArmedPolicy::calls() {
  if (!calls_) {
    calls_ = std::make_unique<CallWatch>(hardware_, os_);
  }
  return *calls_;
}

void ArmedPolicy::watch_calls(std::function<sva::Verdict(sva::Call&)> watcher) {
  calls().on_entry(std::move(watcher));
}

void ArmedPolicy::watch_returns(std::function<void(const sva::Call&)> watcher) {
  calls().on_return(std::move(watcher));
}

sva::Table& ArmedPolicy::table(std::string_view name, std::vector<std::string> columns) {
  constexpr std::size_t kMostTables = 16;
  if (is_armed_) {
    throw std::logic_error("the policy " + name_ + " asked for a table after it had armed");
  }
  if (tables_.size() == kMostTables) {
    throw sva::CannotArm("it has more than " + std::to_string(kMostTables) + " tables");
  }
  return tables_.emplace_back(
      TableShape{.policy = name_, .name = std::string(name), .columns = std::move(columns)},
      hardware_, os_, recorder_.row);
}

bool ArmedPolicy::record(const sva::Violation& violation) {
  if (!vetted_) {
    return recorder_.violation(violation);
  }
  const PassedMappings::Key key = PassedMappings::key_of(*vetted_, violation);
  const bool is_denied = !passed_mappings_.contains(key) && recorder_.violation(violation);
  if (!is_denied) {
    passed_mappings_.add(key);
  }
  return is_denied;
}

void ArmedPolicy::leave_unarmed(std::string_view rule, std::string_view why) {
  unarmed_rules_.push_back({.rule = std::string(rule), .why = std::string(why)});
}

}  // namespace monitors
