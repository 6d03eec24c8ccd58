// The kernel's code and read-only data that came by an honest road: each page, with the frame that
// it had then. Adapters add and release regions; nothing that the guest writes changes the map.
#pragma once

#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "monitors/address_space.h"
#include "monitors/hardware.h"
#include "sva/policy.h"

namespace monitors {

// An instruction that the kernel has listed as one that it rewrites.
struct PatchSite {
  enum class Kind : std::uint32_t {
    kBranch,    // a NOP, or a jump to `target`
    kCall,      // a NOP, or a call of any function
    kTailCall,  // a return, or a jump to any function
  };

  sva::Virtual address;
  sva::Virtual target;
  Kind kind;
  std::uint32_t size;
};

struct Region : sva::CodeRegion {
  sva::FrameType type = sva::FrameType::kCode;  // or read-only data
  bool is_guarded = true;                       // false while it may still be written at will
  std::uint32_t maker = 0;                      // of generated code, in the adapter's own numbering
  sva::Virtual allocation = {};                 // what the kernel frees it by
  std::vector<PatchSite> sites = {};

  // The map fills in the rest.
  std::vector<sva::Physical> frames = {};
  std::uint64_t added_at = 0;

  const PatchSite* site_around(sva::Virtual address) const;
  // The nearest entry at or below the address.
  std::optional<sva::Virtual> function_around(sva::Virtual address) const;
};

class KernelMap {
 public:
  enum class Change : std::uint8_t { kAdded, kReleased };
  // `is_loading` if the change is only a snapshot's.
  using Listener = std::function<void(const Region&, Change, bool is_loading)>;

  class Subscription {
   public:
    Subscription(KernelMap& map, Listener listener)
        : all_(map.listeners_), own_(all_.insert(all_.end(), std::move(listener))) {}
    ~Subscription() { all_.erase(own_); }
    Subscription(const Subscription&) = delete;
    Subscription& operator=(const Subscription&) = delete;

   private:
    std::list<Listener>& all_;
    std::list<Listener>::iterator own_;
  };

  explicit KernelMap(Hardware& hardware);

  // Widens the region to whole pages, and drops the functions and sites outside it. Does nothing if
  // it is huge, or any page is unmapped or taken, by address or by frame.
  bool add(Region region, const AddressSpace& space);
  // Every region of this allocation. The image's are never released.
  void release(sva::Virtual allocation);
  // Its read-only data that was not guarded yet.
  void guard(sva::Virtual allocation);

  const std::map<sva::Virtual, Region>& regions() const { return regions_; }
  const Region* region_at(sva::Virtual address) const;
  std::optional<sva::Physical> frame_of(sva::Virtual address) const;
  std::optional<sva::Virtual> address_of(sva::Physical address) const;
  // kData unless the frame is in the map. Takes constant time.
  sva::FrameType type_of(sva::Physical address) const;
  // From the frames in the map, whatever the page tables say now.
  bool read(sva::Virtual address, std::span<std::byte> data) const;
  // The start of a function, or any place in generated code.
  bool is_entry(sva::Virtual address) const;

  void visit(sva::StateVisitor& visitor);

 private:
  void insert(Region region, bool is_loading);
  Region remove(sva::Virtual first, bool is_loading);
  void announce(const Region& region, Change change, bool is_loading);

  Hardware& hardware_;
  std::map<sva::Virtual, Region> regions_;
  std::unordered_map<std::size_t, sva::Virtual> pages_;  // by the frame's index
  std::vector<sva::FrameType> types_;                    // the same
  std::list<Listener> listeners_;
};

}  // namespace monitors
