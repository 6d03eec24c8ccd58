// A VMX guest that shares the host's page tables, under EPT and with a VPID.
#pragma once

#include "tests/bare-metal/library/x86.h"

namespace vmx {

inline constexpr u64 kInterruptExit = 1, kTripleFaultExit = 2, kInterruptWindowExit = 7,
                     kCpuidExit = 10, kVmcallExit = 18, kApicAccessExit = 44, kEptViolation = 48,
                     kPreemptionExit = 52;
inline constexpr u64 kInvalidGuestState = 1U << 31 | 33;
inline constexpr u64 kRead = 1, kWrite = 2, kExecute = 4, kAllRights = 7;
// EPT maps the first GiB one to one. This is the first of 512 pages for `map_spare`.
inline constexpr u64 kSpareMemory = u64{1} << 30;

enum class Field : u16 {
  kVpid = 0x0000,
  kVirtualApicPage = 0x2012,
  kApicAccessPage = 0x2014,
  kPostedInterrupts = 0x2016,
  kGuestPhysicalAddress = 0x2400,
  kPinControls = 0x4000,
  kProcessorControls = 0x4002,
  kExitControls = 0x400c,
  kInjectedEvent = 0x4016,
  kSecondaryControls = 0x401e,
  kInstructionError = 0x4400,
  kGuestBlocking = 0x4824,
  kGuestActivity = 0x4826,
  kPreemptionTimer = 0x482e,
  kExitQualification = 0x6400,
  kGuestFlags = 0x6820,
};
u64 read(Field field);
void write(Field field, u64 value);

// Enters VMX operation and sets up the one guest, with VPID 1.
void start();
u64 current_vmcs();

struct Exit {
  u64 reason, rip, rax, rcx;
};
// Runs the guest from `rip` until it exits. It may change RAX, RBX, RCX, RDX, RSI and RDI only.
Exit enter(u64 rip, u64 rcx, u64 rdi, u64 rax = 0);

// Changing the entry flushes nothing.
void map_spare(u64 guest_physical, u64 frame, u64 rights = kAllRights);
void invept();
void invvpid(u64 vpid);
void invvpid(u64 vpid, u64 address);

}  // namespace vmx
