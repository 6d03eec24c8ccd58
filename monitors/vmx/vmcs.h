// Reads a VMCS from guest memory, where the processors keep all its fields.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "monitors/hardware.h"
#include "sva/vmx.h"

namespace monitors {

// Encodings, from appendix B of Intel's manual.
enum class VmcsField : std::uint16_t {
  kHostCodeSelector = 0x0c02,
  kHostTaskSelector = 0x0c0c,
  kLowIoBitmap = 0x2000,
  kHighIoBitmap = 0x2002,
  kMsrBitmap = 0x2004,
  kExitStoreList = 0x2006,
  kExitLoadList = 0x2008,
  kEntryLoadList = 0x200a,
  kModificationLog = 0x200e,
  kVirtualApicPage = 0x2012,
  kApicAccessPage = 0x2014,
  kPostedInterrupts = 0x2016,
  kVmFunctions = 0x2018,
  kEptPointer = 0x201a,
  kEptPointerList = 0x2024,
  kVmreadBitmap = 0x2026,
  kVmwriteBitmap = 0x2028,
  kExceptionInformation = 0x202a,
  kLinkPointer = 0x2800,
  kGuestEfer = 0x2806,
  kHostEfer = 0x2c02,
  kPinControls = 0x4000,
  kControls = 0x4002,
  kExitControls = 0x400c,
  kExitStoreCount = 0x400e,
  kExitLoadCount = 0x4010,
  kEntryControls = 0x4012,
  kEntryLoadCount = 0x4014,
  kSecondaryControls = 0x401e,
  kHostSysenterCs = 0x4c00,
  kHostCr0 = 0x6c00,
  kHostCr3 = 0x6c02,
  kHostCr4 = 0x6c04,
  kHostFsBase = 0x6c06,
  kHostGsBase = 0x6c08,
  kHostTaskBase = 0x6c0a,
  kHostGdtBase = 0x6c0c,
  kHostIdtBase = 0x6c0e,
  kHostSysenterEsp = 0x6c10,
  kHostSysenterEip = 0x6c12,
  kHostRsp = 0x6c14,
  kHostRip = 0x6c16,
};

// In bytes.
constexpr std::size_t size_of(VmcsField field) {
  constexpr std::array<std::size_t, 4> kByWidth = {2, 8, 4, 8};
  return kByWidth.at((static_cast<std::size_t>(field) >> 13) % kByWidth.size());
}

// A VMCS outside RAM, and a field that the model lacks, read as zeros.
class VmcsReader {
 public:
  explicit VmcsReader(const Hardware& hardware);

  sva::VmSettings settings(sva::Physical vmcs) const;
  // Fills in all but `now`.
  void read(sva::VmEntry& entry) const;

 private:
  using Page = std::span<const std::byte>;

  Page page_of(sva::Physical vmcs) const;
  std::uint64_t read(Page vmcs, VmcsField field) const;
  sva::VmSettings settings(Page vmcs) const;

  const Hardware& hardware_;
  std::array<std::uint16_t, 1024> offsets_ = {};  // 0 for none
};

}  // namespace monitors
