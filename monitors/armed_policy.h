// One policy with its hooks: the other side of sva::Context.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <optional>
#include <vector>

#include "monitors/files/file_monitor.h"
#include "monitors/frames/frame_watch.h"
#include "monitors/guest_os.h"
#include "monitors/hooks.h"
#include "monitors/monitor.h"
#include "monitors/own_table.h"
#include "monitors/passed_mappings.h"
#include "sva/policy.h"

namespace monitors {

class CallWatch;
class DeviceHooks;
class VmxHooks;

class ArmedPolicy final : private sva::Context {
 public:
  struct Recorder {
    std::function<bool(const sva::Violation&)> violation;  // true to deny
    OwnTable::Writer row;
  };

  // Passes on sva::CannotArm, and then leaves no hook behind.
  ArmedPolicy(const sva::PolicyDefinition& definition, Hardware& hardware, GuestOs& os,
              Protection& protection, Recorder recorder);
  ~ArmedPolicy() override;

  void visit(sva::StateVisitor& visitor);
  PassedMappings& passed_mappings() { return passed_mappings_; }
  const std::vector<UnarmedRule>& unarmed_rules() const { return unarmed_rules_; }
  const std::list<OwnTable>& tables() const { return tables_; }

 private:
  const sva::Guest& guest() const override { return os_; }
  sva::Devices& devices() override;
  sva::Programs& programs() override;
  sva::Vmx& vmx() override;
  sva::Channels& channels() override;
  void watch(sva::PhysicalRange bytes, sva::Access access, Watcher watcher) override;
  void watch(sva::FrameType type, sva::Access access, Watcher watcher) override;
  void vet_mappings(std::function<sva::Verdict(sva::MappingUse&)> vetter) override;
  void on_code_change(std::function<void(const sva::CodeRegion&, bool added)> listener) override;
  void add_probe(const sva::ProbeFilter& filter, ProbeFunction function, void* owner) override;
  void probe_interrupts(InterruptProbe probe) override {
    hooks_.probe_interrupts(std::move(probe));
  }
  sva::Files& files() override { return files_ ? *files_ : files_.emplace(os_.files()); }
  void watch_calls(std::function<sva::Verdict(sva::Call&)> watcher) override;
  void watch_returns(std::function<void(const sva::Call&)> watcher) override;
  sva::Table& table(std::string_view name, std::vector<std::string> columns) override;
  void leave_unarmed(std::string_view rule, std::string_view why) override;
  bool record(const sva::Violation& violation) override;
  CallWatch& calls();

  std::string name_;
  bool is_armed_ = false;
  Hardware& hardware_;
  GuestOs& os_;
  Protection& protection_;
  Recorder recorder_;
  std::vector<UnarmedRule> unarmed_rules_;
  std::optional<sva::MappingUse> vetted_;  // while a vetter runs
  PassedMappings passed_mappings_;
  std::list<OwnTable> tables_;
  std::unique_ptr<sva::Policy> policy_;
  std::optional<FilesOfPolicy> files_;
  std::list<FrameWatch> frame_watches_;
  std::list<KernelMap::Subscription> subscriptions_;
  std::unique_ptr<DeviceHooks> devices_;
  std::unique_ptr<sva::Programs> programs_;
  std::unique_ptr<VmxHooks> vmx_;
  std::unique_ptr<sva::Channels> channels_;
  std::unique_ptr<CallWatch> calls_;
  Hooks hooks_;
};

}  // namespace monitors
