// Finds the roots of FreeBSD's address spaces. With no types to hand, the offsets are learned from
// the first process's structures and from the code that enters the kernel.
#pragma once

#include <cstdint>
#include <optional>

#include "monitors/guest_os.h"

namespace monitors::freebsd_guest {

class Spaces {
 public:
  // After the trusted boot. Throws sva::CannotArm if an offset cannot be learned.
  Spaces(const Hardware& hardware, const GuestOs& os);

  // With page-table isolation a space has a second root, for user mode. This gives the first, if
  // the running CPU has the space.
  sva::Physical kernels_root(sva::Physical root) const;
  std::optional<sva::Physical> root_of_process(sva::Virtual process) const;
  std::optional<sva::Physical> root_of_pmap(sva::Virtual pmap) const;

 private:
  const Hardware& hardware_;
  const GuestOs& os_;
  std::uint64_t space_in_process_ = 0;
  std::uint64_t root_in_space_ = 0;
  std::uint64_t root_in_pmap_ = 0;
  // The kernel's root, which the other follows. None without isolation.
  std::optional<std::uint64_t> roots_in_cpu_;
};

}  // namespace monitors::freebsd_guest
