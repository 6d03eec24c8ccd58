#include "monitors/frames/kernel_map.h"

#include <algorithm>
#include <set>
#include <utility>

namespace monitors {
namespace {

// Limits on hostile guests. With them, the map grows no faster than the code that it describes.
constexpr std::uint64_t kMaxRegionSize = std::uint64_t{1} << 30;
constexpr std::size_t kMaxRegions = 1U << 16;

void visit_region(sva::StateVisitor& visitor, Region& region) {
  std::vector<char> name(region.name.begin(), region.name.end());
  auto is_guarded = static_cast<std::uint8_t>(region.is_guarded);
  visitor.field("bytes", region.bytes);
  visitor.field("added at", region.added_at);
  visitor.field("origin", region.origin);
  visitor.field("name", name);
  visitor.field("type", region.type);
  visitor.field("guarded", is_guarded);
  visitor.field("maker", region.maker);
  visitor.field("allocation", region.allocation);
  visitor.field("functions", region.functions);
  visitor.field("sites", region.sites);
  visitor.field("frames", region.frames);
  region.name.assign(name.begin(), name.end());
  region.is_guarded = is_guarded != 0;
}

void keep_what_is_inside(Region& region) {
  std::erase_if(region.functions,
                [&](sva::Virtual entry) { return !region.bytes.contains(entry); });
  std::ranges::sort(region.functions);
  region.functions.erase(std::ranges::unique(region.functions).begin(), region.functions.end());
  std::erase_if(region.sites, [&](const PatchSite& site) {
    return !region.bytes.contains({.first = site.address, .size = site.size});
  });
  std::ranges::sort(region.sites, {}, [](const PatchSite& site) {
    return std::tuple(site.address, site.kind, site.target);
  });
  const auto overlap = [](const PatchSite& kept, const PatchSite& next) {
    return next.address - kept.address < kept.size;
  };
  region.sites.erase(std::ranges::unique(region.sites, overlap).begin(), region.sites.end());
  region.functions.shrink_to_fit();
  region.sites.shrink_to_fit();
}

}  // namespace

const PatchSite* Region::site_around(sva::Virtual address) const {
  const auto above = std::ranges::upper_bound(sites, address, {}, &PatchSite::address);
  const PatchSite* site = above == sites.begin() ? nullptr : &*std::prev(above);
  return site != nullptr && address - site->address < site->size ? site : nullptr;
}

std::optional<sva::Virtual> Region::function_around(sva::Virtual address) const {
  const auto above = std::ranges::upper_bound(functions, address);
  return above == functions.begin() ? std::nullopt : std::optional(*std::prev(above));
}

KernelMap::KernelMap(Hardware& hardware) : hardware_(hardware), types_(hardware.frame_count()) {}

bool KernelMap::add(Region region, const AddressSpace& space) {
  const sva::Virtual first = region.bytes.first.page();
  const sva::Virtual end = (region.bytes.first + region.bytes.size + (sva::kPageSize - 1)).page();
  if (region.bytes.size == 0 || region.bytes.size > kMaxRegionSize || end <= first ||
      regions_.size() >= kMaxRegions) {
    return false;
  }
  region.bytes = {.first = first, .size = end - first};
  region.frames.clear();
  std::set<sva::Physical> seen;
  for (sva::Virtual page = first; page < end; page = page + sva::kPageSize) {
    const auto frame = space.translate(page);
    if (!frame || !hardware_.frame_index(*frame) || address_of(*frame) ||
        region_at(page) != nullptr || !seen.insert(*frame).second) {
      return false;
    }
    region.frames.push_back(*frame);
  }
  region.added_at = hardware_.position();
  keep_what_is_inside(region);
  insert(std::move(region), false);
  return true;
}

void KernelMap::release(sva::Virtual allocation) {
  for (auto next = regions_.begin(); next != regions_.end();) {
    const Region& region = (next++)->second;
    if (region.allocation == allocation && region.origin != sva::CodeOrigin::kImage) {
      remove(region.bytes.first, false);
    }
  }
}

void KernelMap::guard(sva::Virtual allocation) {
  for (auto next = regions_.begin(); next != regions_.end();) {
    const Region& region = (next++)->second;
    if (region.allocation == allocation && !region.is_guarded &&
        region.type == sva::FrameType::kReadOnlyData) {
      Region guarded = remove(region.bytes.first, false);
      guarded.is_guarded = true;
      guarded.added_at = hardware_.position();
      insert(std::move(guarded), false);
    }
  }
}

const Region* KernelMap::region_at(sva::Virtual address) const {
  const auto above = regions_.upper_bound(address);
  const Region* region = above == regions_.begin() ? nullptr : &std::prev(above)->second;
  return region != nullptr && region->bytes.contains(address) ? region : nullptr;
}

std::optional<sva::Physical> KernelMap::frame_of(sva::Virtual address) const {
  const Region* region = region_at(address);
  if (region == nullptr) {
    return std::nullopt;
  }
  return region->frames.at((address - region->bytes.first) / sva::kPageSize) +
         address.page_offset();
}

std::optional<sva::Virtual> KernelMap::address_of(sva::Physical address) const {
  const auto index = hardware_.frame_index(address);
  const auto page = index ? pages_.find(*index) : pages_.end();
  return page == pages_.end() ? std::nullopt : std::optional(page->second + address.page_offset());
}

sva::FrameType KernelMap::type_of(sva::Physical address) const {
  const auto index = hardware_.frame_index(address);
  return index ? types_[*index] : sva::FrameType::kData;
}

bool KernelMap::read(sva::Virtual address, std::span<std::byte> data) const {
  while (!data.empty()) {
    const std::size_t size = std::min(data.size(), sva::kPageSize - address.page_offset());
    const auto physical = frame_of(address);
    if (!physical || !hardware_.read(*physical, data.first(size))) {
      return false;
    }
    address = address + size;
    data = data.subspan(size);
  }
  return true;
}

bool KernelMap::is_entry(sva::Virtual address) const {
  const Region* region = region_at(address);
  return region != nullptr && region->type == sva::FrameType::kCode &&
         (region->origin == sva::CodeOrigin::kGenerated ||
          std::ranges::binary_search(region->functions, address));
}

void KernelMap::visit(sva::StateVisitor& visitor) {
  std::uint64_t count = regions_.size();
  visitor.field("regions", count);
  if (!visitor.loading()) {
    for (auto& [first, region] : regions_) {
      visit_region(visitor, region);
    }
    return;
  }
  std::map<sva::Virtual, Region> loaded;
  for (; count > 0; --count) {
    Region region;
    visit_region(visitor, region);
    loaded.emplace(region.bytes.first, std::move(region));
  }
  // Those that stay keep their watches.
  for (auto next = regions_.begin(); next != regions_.end();) {
    const Region& region = (next++)->second;
    const auto same = loaded.find(region.bytes.first);
    if (same != loaded.end() && same->second.added_at == region.added_at &&
        same->second.frames == region.frames) {
      loaded.erase(same);
    } else {
      remove(region.bytes.first, true);
    }
  }
  for (auto& [first, region] : loaded) {
    insert(std::move(region), true);
  }
}

void KernelMap::insert(Region region, bool is_loading) {
  const bool has_type = region.is_guarded || region.type == sva::FrameType::kCode;
  sva::Virtual page = region.bytes.first;
  for (const sva::Physical frame : region.frames) {
    const std::size_t index = hardware_.frame_index(frame).value();
    pages_[index] = std::exchange(page, page + sva::kPageSize);
    types_[index] = has_type ? region.type : sva::FrameType::kData;
  }
  const sva::Virtual first = region.bytes.first;
  announce(regions_.emplace(first, std::move(region)).first->second, Change::kAdded, is_loading);
}

Region KernelMap::remove(sva::Virtual first, bool is_loading) {
  Region region = std::move(regions_.extract(first).mapped());
  for (const sva::Physical frame : region.frames) {
    const std::size_t index = hardware_.frame_index(frame).value();
    pages_.erase(index);
    types_[index] = sva::FrameType::kData;
  }
  announce(region, Change::kReleased, is_loading);
  return region;
}

// Stale TLB entries must meet the new types too.
void KernelMap::announce(const Region& region, Change change, bool is_loading) {
  hardware_.recheck_mappings(cpu::Physical(), ~std::uint64_t{0}, cpu::Privilege::kAny);
  for (const Listener& listener : listeners_) {
    listener(region, change, is_loading);
  }
}

}  // namespace monitors
