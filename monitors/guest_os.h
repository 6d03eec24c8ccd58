// What an adapter for one operating system provides: the facts of sva::Guest, and the two moments
// that the monitor acts on. An adapter finds its kernel by itself, through probes, so what it
// learns, and when, follows from the guest's execution alone.
#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "monitors/address_space.h"
#include "sva/policy.h"

namespace monitors {

struct GuestEvents {
  // The trusted boot is over, and the facts of sva::Guest may be asked for.
  std::function<void()> booted;
  // The kernel has given up, and has had its say on the console.
  std::function<void()> panicked;
};

// is_kernel_patching needs probes, which a run without policies is spared.
enum class Patching : std::uint8_t { kIgnore, kFollow };

class GuestOs : public sva::Guest {
 public:
  virtual bool has_booted() const = 0;
  // Finishes the sentence "The policy could not arm: ...".
  virtual std::string why_not_booted() const = 0;
  // Loads only into a new adapter, and then raises no event.
  virtual void visit(sva::StateVisitor& visitor) = 0;

  std::optional<sva::Physical> translate(sva::Virtual address) const final {
    return address_space().translate(address);
  }
  bool read(sva::Virtual address, std::span<std::byte> data) const final {
    return address_space().read(address, data);
  }
  using sva::Guest::read;

 protected:
  // The running CPU's, with the kernel's half in view.
  virtual AddressSpace address_space() const = 0;
};

}  // namespace monitors
