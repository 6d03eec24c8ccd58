// One policy's hold on VMX: the other side of sva::Vmx.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "cpu-model/vmx_port.h"
#include "monitors/guest_os.h"
#include "monitors/hooks.h"
#include "monitors/vmx/active_vms.h"
#include "monitors/vmx/ept_tables.h"
#include "monitors/vmx/exit_handlers.h"
#include "monitors/vmx/vmcs.h"
#include "sva/vmx.h"

namespace monitors {

class VmxHooks final : public sva::Vmx {
 public:
  // `vetted` is set while a guest's use is being vetted. May throw sva::CannotArm.
  VmxHooks(Hardware& hardware, GuestOs& os, std::optional<sva::MappingUse>& vetted);

  void vet_entries(std::function<sva::Verdict(const sva::VmEntry&)> vetter) override;
  void vet_loads(std::function<sva::Verdict(const sva::VmcsLoad&)> vetter) override;
  void vet_writes(std::function<sva::Verdict(const sva::VmxWrite&)> vetter) override;
  void vet_guest_uses(std::function<sva::Verdict(const sva::GuestUse&)> vetter) override;
  std::optional<sva::VmxHolding> held_in(sva::Physical frame) const override;
  bool is_exit_handler(sva::Virtual entry, sva::Virtual handler) const override {
    return exit_handlers_.includes(entry, handler);
  }
  bool uses_segment_bases() const override { return os_.kernel().os() != Os::kXen; }
  std::optional<sva::Physical> current_vmcs(std::uint32_t cpu) const override;
  std::string name_of(sva::Physical vmcs) const override;
  sva::Origin origin_of(sva::Physical vmcs) const override;

  void visit(sva::StateVisitor& visitor);

 private:
  sva::Verdict on_entry(const sva::Instruction& instruction);
  sva::Verdict on_load(const sva::Instruction& instruction);
  void note_entry(ActiveVm& vm, sva::Virtual instruction);
  void follow_guests();
  bool allows(const cpu::GuestWalkStep& step);
  bool allows(const sva::GuestUse& use);
  bool is_running_root(sva::Physical frame) const;

  Hardware& hardware_;
  GuestOs& os_;
  cpu::VmxPort& port_;
  std::optional<sva::MappingUse>& vetted_;
  std::function<sva::Verdict(const sva::VmEntry&)> vet_entry_;
  std::function<sva::Verdict(const sva::VmcsLoad&)> vet_load_;
  std::function<sva::Verdict(const sva::VmxWrite&)> vet_write_;
  std::function<sva::Verdict(const sva::GuestUse&)> vet_use_;
  VmcsReader reader_;
  ExitHandlers exit_handlers_;
  ActiveVms vms_;
  EptTables ept_tables_;
  bool follows_guests_ = false;
  Hooks hooks_;
  Hooks guest_hooks_;  // from the first VM entry
};

}  // namespace monitors
