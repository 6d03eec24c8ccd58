// Offsets in the rt_sigframe of x86-64, from the handler's return address.
#pragma once

#include <cstdint>

namespace monitors::linux_guest::calls::signal_frame {

inline constexpr std::uint64_t kContext = 8;
inline constexpr std::uint64_t kRegisters = 48;
inline constexpr std::uint64_t kMask = 304;
inline constexpr std::uint64_t kInformation = 312;
inline constexpr std::uint64_t kSize = 440;

}  // namespace monitors::linux_guest::calls::signal_frame
