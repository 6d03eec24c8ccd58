// The numbers and layouts of amd64 FreeBSD that more than one file needs.
#pragma once

#include <cstdint>

namespace monitors::freebsd_guest::calls::abi {

// Calls
inline constexpr std::uint32_t kSyscall = 0;
inline constexpr std::uint32_t kGetpid = 20;
inline constexpr std::uint32_t kIoctl = 54;
inline constexpr std::uint32_t kFcntl = 92;
inline constexpr std::uint32_t kWideSyscall = 198;
inline constexpr std::uint32_t kSigprocmask = 340;
inline constexpr std::uint32_t kSigreturn = 417;
inline constexpr std::uint32_t kGetcontext = 421;
inline constexpr std::uint32_t kSetcontext = 422;
inline constexpr std::uint32_t kUmtxOp = 454;

// Errors
inline constexpr std::uint64_t kInterrupted = 4;
inline constexpr std::uint64_t kInputOutput = 5;
inline constexpr std::uint64_t kNoMemory = 12;
inline constexpr std::uint64_t kInvalid = 22;
inline constexpr std::uint64_t kNoSuchCall = 78;

// A ucontext_t begins with its mask. Calls use it only up to the end of its spare words.
inline constexpr std::uint64_t kMaskSize = 16;
inline constexpr std::uint64_t kSpareInContext = 792;
inline constexpr std::uint64_t kUsedContextSize = 816;

// A signal's frame begins with its handler.
inline constexpr std::uint64_t kContextInFrame = 16;
inline constexpr std::uint64_t kInformationInFrame = 896;
inline constexpr std::uint64_t kFrameSize = 976;

}  // namespace monitors::freebsd_guest::calls::abi
