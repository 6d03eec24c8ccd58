// Keeps the kernel map up to date with the one road by which code enters a running FreeBSD: the
// kernel linker. A module may run once it is in place, for its ifunc resolvers, and is guarded as
// soon as the linker has set its pages' rights.
#pragma once

#include "monitors/call_scopes.h"
#include "monitors/freebsd-guest/structures.h"
#include "monitors/guest_os.h"

namespace monitors::freebsd_guest {

// May throw sva::CannotArm.
Region image_code(const Kernel& kernel, const AddressSpace& space);

class Roads {
 public:
  Roads(Hardware& hardware, GuestOs& os, const Structures& structures);

  // Throws sva::CannotArm if the linker cannot be followed.
  void require_complete() const;
  // At the end of the trusted boot: whatever is there came honestly.
  void add_present_code();

  void visit(sva::StateVisitor& visitor) { scopes_.visit(visitor); }

 private:
  bool is_in(std::string_view name, sva::Virtual address) const;
  void on_placed(const sva::Instruction& entry);
  void add_module(const LoadedModule& module);

  Hardware& hardware_;
  GuestOs& os_;
  const Structures& structures_;
  CallScopes scopes_;
  Hooks hooks_;
};

}  // namespace monitors::freebsd_guest
