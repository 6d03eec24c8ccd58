// Memory, for every address that the kernel chooses. Ghost memory cannot be read through it, or the
// kernel could have a secret copied or hashed for it.
#pragma once

#include <span>

#include "monitors/guest_os.h"

namespace monitors {

class KernelsView final : private PhysicalMemory {
 public:
  KernelsView(const Hardware& hardware, const GuestOs& os) : hardware_(hardware), os_(os) {}

  // That of the running CPU.
  AddressSpace space() const { return space(hardware_.registers(hardware_.running())); }
  AddressSpace space(const cpu::Registers& registers) const {
    const PhysicalMemory& guarded = *this;
    return {os_.may_have_ghosts() ? guarded : hardware_, registers};
  }

  // The live bytes. Empty if they cannot be read, and also if they are not within one page.
  std::span<const std::byte> in_place(sva::Virtual address, std::size_t size) const {
    const auto physical = space().translate(address);
    if (!physical || size > sva::kPageSize - address.page_offset() || os_.is_ghost(*physical)) {
      return {};
    }
    return hardware_.memory().view(cpu::Physical(physical->value()), size);
  }

  // Zero for what is not there.
  template <typename T = sva::Virtual>
  T at(sva::Virtual address) const {
    return space().read<T>(address).value_or(T());
  }

 private:
  bool read(sva::Physical address, std::span<std::byte> data) const override {
    return !os_.is_ghost(address) && hardware_.read(address, data);
  }

  const Hardware& hardware_;
  const GuestOs& os_;
};

}  // namespace monitors
