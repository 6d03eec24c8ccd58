// What a policy sees of devices: their accesses to memory, and the IOMMU. Reach it by
// Context::devices(). Like sva/policy.h, it needs only the standard library.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "sva/policy.h"

namespace sva {

using BusAddress = Address<struct BusSpace>;

// How a bus address led to a frame.
enum class Route : std::uint8_t {
  kUntranslated,
  kPassedThrough,
  kWalked,
  kCached,      // in the IOTLB
  kIommuTable,  // the IOMMU reads its tables, on the device's behalf
};

// One page of a device's access to RAM, after any translation and before any watcher.
struct Transfer {
  MemoryAccess access;
  BusAddress bus_address;
  Route route = Route::kUntranslated;
  std::uint16_t job = 0;  // tells apart those that a device has in hand at once
};

// A command to the IOMMU. Each is its root table, or nothing while it does not translate.
struct RootChange {
  std::optional<Physical> before;
  std::optional<Physical> after;
};

class Devices {
 public:
  virtual ~Devices() = default;

  // Shows `vetter` every transfer of every device, the IOMMU's own included. A denial is a bus
  // error. Most transfers happen between two instructions, long after the one that started them.
  virtual void vet_transfers(std::function<Verdict(const Transfer&)> vetter) = 0;
  // A denial drops the whole command.
  virtual void vet_root_changes(std::function<Verdict(const RootChange&)> vetter) = 0;

  // Such as "virtio-blk 00:02.0".
  virtual std::string name_of(const Transfer& transfer) const = 0;
  // For Violation::origin. Its instruction is 0 if none has been seen since arming.
  virtual Origin origin_of(const Transfer& transfer) const = 0;
  // Whether only the IOMMU's caches still lead there, and its tables no longer do.
  virtual bool is_stale(const Transfer& transfer) const = 0;

  // As Guest::frame_type, less the top-level tables that no process needs any more: a kernel frees
  // those without a trace, and may then give them to a device (kPageTables).
  virtual bool holds_live_page_table(Physical frame) const = 0;
  // A VMXON region; a VMCS that is current, or launched and not cleared since; or the bitmaps, MSR
  // lists, virtual-APIC page and extended page tables of a launched one.
  virtual bool holds_vmx_structure(Physical frame) const = 0;
  // Whether the kernel has entered its routine for powering off, halting or restarting.
  virtual bool is_shutting_down() const = 0;
};

}  // namespace sva
