// All that decides how bytes decode and which probes see them.
#pragma once

#include <cstdint>

#include "cpu-model/address.h"

namespace cpu {

class Mode {
 public:
  Mode() = default;
  Mode(std::uint8_t bochs_fetch_mode, bool user, bool vmx_guest)
      : bits_((bochs_fetch_mode | (user ? kUser : 0) | (vmx_guest ? kVmxGuest : 0)) << kShift) {}

  std::uint8_t bochs_fetch_mode() const { return bits_ >> kShift; }
  bool is_32_bit() const { return has(k32Bit); }
  bool is_64_bit() const { return has(k64Bit); }
  bool user() const { return has(kUser); }
  bool vmx_guest() const { return has(kVmxGuest); }

  // Names the code at `address` in this mode.
  std::uint64_t key(Physical address) const { return bits_ | address.value(); }

  static Mode of_key(std::uint64_t key) {
    Mode mode;
    mode.bits_ = key >> kShift << kShift;
    return mode;
  }

 private:
  static constexpr unsigned kShift = 52;  // above any physical address
  static constexpr std::uint64_t k32Bit = 1;
  static constexpr std::uint64_t k64Bit = 2;
  static constexpr std::uint64_t kUser = 0x100;
  static constexpr std::uint64_t kVmxGuest = 0x200;

  bool has(std::uint64_t bit) const { return (bits_ & (bit << kShift)) != 0; }

  std::uint64_t bits_ = 0;
};

}  // namespace cpu
