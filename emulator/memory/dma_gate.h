// The one road from devices to memory and to the local APICs. Each page of a transfer is translated
// by the IOMMU, if there is one, shown to the inspectors, and passed on to the MemoryGate.
//
// It leads to RAM only, so no device reaches the registers of another, or the IOMMU's.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <span>
#include <string>

#include "cpu-model/address.h"
#include "cpu-model/bus.h"
#include "cpu-model/processors.h"
#include "emulator/memory/dma.h"

namespace emulator {

class MemoryGate;

// How a bus address led to a frame.
enum class DmaRoute : std::uint8_t {
  kUntranslated,
  kPassedThrough,
  kWalked,
  kCached,
  kIommuTable,  // the IOMMU reads its tables, on the device's behalf
};

// Lies in one page of RAM, and has not taken effect yet.
struct DmaAccess {
  DeviceId device;
  DmaJob job;
  cpu::Access access;  // kRead or kWrite
  BusAddress bus_address;
  DmaRoute route = DmaRoute::kUntranslated;
  cpu::Physical address = {};
  std::span<const std::byte> bytes = {};  // that would be read, or written
};

// The IOMMU's root table, or nothing while it does not translate.
using TranslationRoot = std::optional<cpu::Physical>;

// Each callback is optional. All inspectors are asked, and any may refuse.
struct DmaInspector {
  std::function<void(DeviceId, DmaJob)> begun = nullptr;
  std::function<bool(const DmaAccess&)> allow = nullptr;
  std::function<bool(TranslationRoot before, TranslationRoot after)> allow_root = nullptr;
};

class Iommu {
 public:
  // False on a bus error.
  using Tables = std::function<bool(cpu::Physical, std::span<std::byte>)>;
  struct Target {
    cpu::Physical address;
    DmaRoute route;
  };

  virtual ~Iommu() = default;

  // These two give nothing after a fault.
  virtual std::optional<Target> translate(const DmaAccess& request, const Tables& tables) = 0;
  virtual std::optional<cpu::InterruptMessage> remap(DeviceId device, Msi message,
                                                     const Tables& tables) = 0;
  // Where the tables lead now, whatever is cached. It changes nothing.
  virtual std::optional<cpu::Physical> look_up(const DmaAccess& request,
                                               const Tables& tables) const = 0;
};

// What a message means without remapping. Nothing if its delivery mode is reserved.
std::optional<cpu::InterruptMessage> decode(Msi message);

class DmaGate {
 public:
  // Gives false if no local APIC accepted the message.
  using Deliver = std::function<bool(const cpu::InterruptMessage&)>;
  using InspectorId = std::list<DmaInspector>::const_iterator;

  DmaGate(MemoryGate& memory, Deliver deliver);
  DmaGate(const DmaGate&) = delete;
  DmaGate& operator=(const DmaGate&) = delete;

  Dma attach(DeviceId device, std::string name);
  // Its own accesses and interrupts are not translated, but are inspected like any others.
  Dma attach(DeviceId device, std::string name, Iommu& iommu);
  bool has_iommu() const { return iommu_ != nullptr; }
  // For the IOMMU, before it obeys a command that changes its root.
  bool allows_root(TranslationRoot before, TranslationRoot after) const;

  // Inspectors are not saved. Neither call is safe from one.
  InspectorId add_inspector(DmaInspector inspector);
  void remove_inspector(InspectorId inspector) { inspectors_.erase(inspector); }

  const std::string& name_of(DeviceId device) const { return names_.at(device); }
  // Whether only the IOMMU's caches still lead where this access goes.
  bool is_stale(const DmaAccess& access) const;

 private:
  friend class Dma;

  bool translates(DeviceId device) const { return iommu_ != nullptr && device != iommu_device_; }
  Iommu::Tables tables_for(const DmaAccess& request);
  bool translate(DmaAccess& request);
  bool admits(const DmaAccess& access) const;
  bool read_ram(DmaAccess access, std::span<std::byte> data);
  bool read_in_page(DmaAccess request, std::span<std::byte> data);
  bool write_in_page(DmaAccess request);
  bool interrupt(const DmaAccess& request, Msi message);

  MemoryGate& memory_;
  Deliver deliver_;
  std::map<DeviceId, std::string> names_;
  Iommu* iommu_ = nullptr;
  DeviceId iommu_device_ = {};
  std::list<DmaInspector> inspectors_;
};

}  // namespace emulator
