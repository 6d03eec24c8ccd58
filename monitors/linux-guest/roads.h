// Keeps the kernel map up to date with the honest roads by which code enters a running Linux:
//
//   a module        when the loader itself announces it, after its last relocation
//   generated code  when pages are made executable during a call of the BPF JIT, of what builds
//                   BPF or ftrace trampolines, of what prepares a kprobe, or of what makes thunks
//
// Only a later call on the same road may write generated code at will. Freeing ends both.
#pragma once

#include <cstdint>

#include "monitors/call_scopes.h"
#include "monitors/guest_os.h"
#include "monitors/linux-guest/modules.h"
#include "monitors/linux-guest/regions.h"

namespace monitors::linux_guest {

// For Region::maker.
enum class Maker : std::uint32_t { kBoot, kBpf, kFtrace, kKprobes, kThunks };

class Roads {
 public:
  Roads(Hardware& hardware, GuestOs& os, const Modules& modules);

  // Throws sva::CannotArm if the kernel has a road that this class cannot see.
  void require_complete() const;
  bool guards_module_code() const { return module_regions_.knows_sites(); }

  // At the end of the trusted boot: whatever is there came honestly, and the roads count from now.
  void add_present_code();
  bool is_generating(const sva::MemoryAccess& write) const;

  void visit(sva::StateVisitor& visitor);

 private:
  void observe(std::string_view function, void (Roads::*method)(const sva::Instruction&));
  bool is_called_by_loader(const sva::Instruction& entry) const;
  void on_module_coming(const sva::Instruction& entry);
  void on_notification(const sva::Instruction& entry);
  void on_made_executable(const sva::Instruction& entry);
  void on_free(const sva::Instruction& entry);
  void add_module(const LoadedModule& module);
  void add_generated(sva::VirtualRange bytes, Maker maker);
  void add_start_up_code();

  Hardware& hardware_;
  GuestOs& os_;
  const Modules& modules_;
  ModuleRegions module_regions_;
  std::optional<sva::Virtual> notifiers_;
  bool is_followed_ = false;
  CallScopes scopes_;
  Hooks hooks_;
};

}  // namespace monitors::linux_guest
