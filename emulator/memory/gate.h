// The one road to physical memory, and the page probes on it. Devices come by way of the DmaGate.
// What is neither RAM, ROM nor a device reads as all ones and ignores writes.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <type_traits>
#include <vector>

#include "cpu-model/address.h"
#include "cpu-model/bus.h"
#include "emulator/memory/memory_device.h"
#include "emulator/memory/ram.h"
#include "emulator/memory/watch_table.h"

namespace emulator {

// Never crosses a page.
struct MemoryAccess {
  cpu::Requester who;
  cpu::Access access;  // kRead or kWrite
  cpu::Physical address;
  std::span<const std::byte> bytes;  // that would be read, or written
};

// All callbacks are optional, and may call anything on the gate.
struct Watcher {
  // Asked before the access, even if another watcher has refused it. If any refuses, a read gives
  // zeros and a write is dropped.
  std::function<bool(const MemoryAccess&)> allow = nullptr;
  // Told once a watched write has landed.
  std::function<void(const MemoryAccess&)> written = nullptr;
  // May change what an allowed read gives.
  std::function<void(const MemoryAccess&, std::span<std::byte> data)> redact = nullptr;
  // Whether the others would let every part of this access pass, and do nothing else. The bytes are
  // those in memory. How often it is asked depends on the engine.
  std::function<bool(const MemoryAccess&)> ignores = nullptr;
  // Its watches withhold nothing from `direct_for_owner`.
  bool yields_to_owner = false;
};

class MemoryGate {
 public:
  MemoryGate(Ram& ram, MemoryCaches& caches);

  const Ram& ram() const { return ram_; }
  // Whole pages outside RAM.
  void map(PhysicalRange range, MemoryDevice& device);
  // The same for the one ROM, which ignores writes. Its bytes must outlive the gate's use.
  void map_rom(cpu::Physical first, std::span<const std::byte> contents);

  // As on cpu::Bus, except that `read` and `write` may cross pages, and give false if a
  // watcher refused any. A watch withholds only the grant for its own kind of access; fetches are
  // not watched.
  std::byte* direct(cpu::Physical frame, cpu::Access access);
  std::byte* direct_for_owner(cpu::Physical frame, cpu::Access access);
  std::byte* lend(const cpu::Requester& who, cpu::Physical address, std::size_t size,
                  cpu::Access access);
  bool read(const cpu::Requester& who, cpu::Physical address, std::span<std::byte> data);
  bool write(const cpu::Requester& who, cpu::Physical address, std::span<const std::byte> data);

  // Watches are not saved: their owner sets them again after a load.
  WatcherId add_watcher(Watcher watcher);
  // Replaces what this watcher watches in every frame of RAM that the range touches. It holds from
  // the next access. A call that adds a watch costs microseconds, so prefer one call for a range.
  void watch(WatcherId watcher, cpu::Physical first, std::uint64_t size, Watch what);
  void unwatch_all(WatcherId watcher);

  // Spares a frame's only watcher the writes that one processor makes to its own structures there,
  // but for those at `still_asked`: a VM exit makes some sixty. It lasts until the next call of
  // this, `end_pass`, `watch` or `unwatch_all`.
  void pass(cpu::CpuIndex cpu, cpu::Physical still_asked);
  void end_pass() { pass_.reset(); }

  // Introspection: RAM only, unseen by watchers, with no side effects. Any address and size are
  // safe. These give false, an empty span or nothing unless every byte is RAM.
  bool peek(cpu::Physical address, std::span<std::byte> data) const;
  // Live memory, not a copy.
  std::span<const std::byte> view(cpu::Physical address, std::uint64_t size) const;
  template <typename T>
    requires std::is_trivially_copyable_v<T>
  std::optional<T> peek(cpu::Physical address) const {
    T value;
    if (!peek(address, std::as_writable_bytes(std::span(&value, 1)))) {
      return std::nullopt;
    }
    return value;
  }
  // The emulator's own write, for loaders and actors: as `peek`, but it changes the guest.
  bool poke(cpu::Physical address, std::span<const std::byte> data);

 private:
  struct Mapping {
    PhysicalRange range;
    MemoryDevice* device;
  };

  bool read_in_page(const cpu::Requester& who, cpu::Physical address, std::span<std::byte> data);
  bool write_in_page(const cpu::Requester& who, cpu::Physical address,
                     std::span<const std::byte> data);
  void store(cpu::Physical address, std::span<const std::byte> data);
  const Mapping* mapping_at(cpu::Physical address) const;
  const std::byte* rom_at(cpu::Physical address) const;
  bool is_watched(cpu::Physical address, cpu::Access access) const;
  std::byte* host(cpu::Physical address, cpu::Access access);
  // Whether `test` holds for each watcher of this access.
  template <typename Test>
  bool all_watchers(cpu::Physical address, cpu::Access access, Test test) const;
  template <typename Action>
  void for_each_watcher(cpu::Physical address, cpu::Access access, Action action) const;
  bool watchers_allow(const MemoryAccess& access);
  void redact(const MemoryAccess& read, std::span<std::byte> data) const;
  void tell_watchers(const MemoryAccess& write);

  Ram& ram_;
  MemoryCaches& caches_;
  std::vector<Mapping> mappings_;
  cpu::Physical rom_address_;
  std::span<const std::byte> rom_;
  std::vector<std::unique_ptr<Watcher>>
      watchers_;  // a callback may add one without moving the rest
  WatchTable watches_;
  struct Pass {
    cpu::CpuIndex cpu;
    cpu::Physical still_asked;
  };
  std::optional<Pass> pass_;
};

}  // namespace emulator
