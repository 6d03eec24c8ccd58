// FreeBSD keeps its ways into the kernel in writable data, and honestly changes some of them.
#pragma once

#include <vector>

#include "monitors/guest_os.h"

namespace monitors::freebsd_guest {

// Slots that are kept free for modules are not fixed. May throw sva::CannotArm.
sva::SystemCallTable system_call_table(const GuestOs& os);

// When a driver takes or gives back an interrupt vector, its gate is aimed at one of a few stubs.
class HonestGates {
 public:
  explicit HonestGates(const Kernel& kernel);

  // The kernel writes a gate a field at a time, so its halves may name different stubs.
  bool allow(unsigned vector, const sva::Gate& before, const sva::Gate& after) const;

 private:
  std::vector<sva::Virtual> stubs_;
};

}  // namespace monitors::freebsd_guest
