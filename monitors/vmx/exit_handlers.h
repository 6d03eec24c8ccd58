// Where a hypervisor's code means VM exits to arrive.
#pragma once

#include <cstdint>
#include <optional>

#include "monitors/guest_os.h"

namespace monitors {

class ExitHandlers {
 public:
  explicit ExitHandlers(const GuestOs& os);

  // Xen has a function for it. KVM, whose symbols are in writable memory, carries on after the
  // entry: at the first code that is neither an entry instruction, a jump nor padding.
  bool includes(sva::Virtual entry, sva::Virtual handler) const;

 private:
  struct Pair {
    sva::Virtual entry, handler;
    std::uint64_t code_added_at;
    bool operator==(const Pair&) const = default;
  };

  bool follows(sva::Virtual entry, sva::Virtual handler) const;

  const GuestOs& os_;
  std::optional<sva::Virtual> named_;
  mutable std::optional<Pair> last_found_;
};

}  // namespace monitors
