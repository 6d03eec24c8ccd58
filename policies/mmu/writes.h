// The rules on what may be written: code-write, rodata-write, syscall-table and the gates of idt.
// They hold for physical frames, so an alias, a cleared CR0.WP or a device gains nothing.
#pragma once

#include <algorithm>
#include <optional>
#include <vector>

#include "sva/policy.h"

namespace policies::mmu_rules {

class Writes {
 public:
  explicit Writes(sva::Context& context) : context_(context), guest_(context.guest()) {}

  // Each may throw sva::CannotArm.
  void guard_code();
  void guard_read_only_data();
  void guard_system_calls();
  void guard_gates();

  bool holds_gates(sva::Physical frame) const {
    return std::ranges::find(gate_frames_, frame) != gate_frames_.end();
  }

 private:
  void watch(sva::VirtualRange bytes,
             const std::function<sva::Verdict(const sva::MemoryAccess&, sva::Virtual)>& watcher);
  std::optional<sva::Virtual> fixed_byte_changed(const sva::MemoryAccess& write,
                                                 sva::Virtual address) const;
  void guard_gates(sva::VirtualRange gates);
  sva::Verdict vet_gates(sva::VirtualRange gates, const sva::MemoryAccess& write,
                         sva::Virtual address) const;

  sva::Context& context_;
  const sva::Guest& guest_;
  sva::SystemCallTable system_calls_;
  std::vector<sva::Physical> gate_frames_;
};

}  // namespace policies::mmu_rules
