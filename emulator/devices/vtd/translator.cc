#include "emulator/devices/vtd/translator.h"

#include <algorithm>

namespace emulator::vtd {
namespace {

bool is_within_width(const Context& context, BusAddress address) {
  return address.value() >> shift_of(context.levels + 1) == 0;
}

}  // namespace

OrFault<Iommu::Target> Translator::translate(cpu::Physical root, const DmaAccess& request,
                                             const Iommu::Tables& tables) {
  const BusAddress address = request.bus_address;
  Context& context = contexts_.at(static_cast<unsigned>(request.device));
  if (context.levels == 0) {
    const OrFault<Context> read = read_context(root, request.device, tables);
    if (const auto* fault = std::get_if<Fault>(&read)) {
      return *fault;
    }
    context = std::get<Context>(read);
  }
  if (!is_within_width(context, address)) {
    return Fault{Fault::kBeyondWidth, context.is_quiet};
  }
  if (context.passes_through) {
    return Iommu::Target{cpu::Physical(address.value()), DmaRoute::kPassedThrough};
  }

  const Mapping* cached = find(context.domain, address);
  if (cached != nullptr && !cached->permits(request.access)) {
    return lack_of_rights(context, request.access);
  }
  const OrFault<Mapping> found =
      cached != nullptr ? *cached : walk(context, address, request.access, tables);
  if (const auto* fault = std::get_if<Fault>(&found)) {
    return *fault;
  }
  const cpu::Physical target = std::get<Mapping>(found).target_of(address);
  if (Msi::is_in_window(target.value())) {
    return Fault{Fault::kLeadsToInterrupts, context.is_quiet};
  }
  if (cached == nullptr) {
    fill(context.domain, address, std::get<Mapping>(found));
  }
  return Iommu::Target{target, cached != nullptr ? DmaRoute::kCached : DmaRoute::kWalked};
}

std::optional<cpu::Physical> Translator::look_up(cpu::Physical root, const DmaAccess& request,
                                                 const Iommu::Tables& tables) {
  const OrFault<Context> read = read_context(root, request.device, tables);
  const auto* context = std::get_if<Context>(&read);
  if (context == nullptr || !is_within_width(*context, request.bus_address)) {
    return std::nullopt;
  }
  if (context->passes_through) {
    return cpu::Physical(request.bus_address.value());
  }
  const OrFault<Mapping> found = walk(*context, request.bus_address, request.access, tables);
  const auto* mapping = std::get_if<Mapping>(&found);
  return mapping != nullptr ? std::optional(mapping->target_of(request.bus_address)) : std::nullopt;
}

const Mapping* Translator::find(Domain domain, BusAddress address) {
  for (const unsigned level : {1, 2, 3}) {
    const std::uint64_t page = address.value() >> shift_of(level);
    for (const Entry& entry : set_of(page, domain).ways) {
      if (entry.mapping.level == level && entry.page == page && entry.domain == domain) {
        return &entry.mapping;
      }
    }
  }
  return nullptr;
}

void Translator::fill(Domain domain, BusAddress address, const Mapping& mapping) {
  const std::uint64_t page = address.value() >> shift_of(mapping.level);
  Set& set = set_of(page, domain);
  set.ways[set.fills++ % kWays] = {page, domain, mapping};
}

bool Translator::invalidate_contexts(Granularity granularity, Domain domain, unsigned source,
                                     unsigned function_mask) {
  if (granularity == Granularity::kReserved) {
    return false;
  }
  for (unsigned device = 0; device < contexts_.size(); ++device) {
    if (granularity == Granularity::kGlobal ||
        (granularity == Granularity::kDomain
             ? contexts_[device].domain == domain
             : ((device ^ source) & source_bits(function_mask)) == 0)) {
      contexts_[device] = {};
    }
  }
  return true;
}

bool Translator::invalidate_pages(Granularity granularity, Domain domain, std::uint64_t pages) {
  const unsigned mask = pages & 63;
  if (granularity == Granularity::kReserved ||
      (granularity == Granularity::kSelected && mask > kLargestMask)) {
    return false;
  }
  // Both are aligned to their sizes, so they overlap only if the larger holds the smaller.
  const auto overlaps = [&](const Entry& entry) {
    const unsigned own = shift_of(entry.mapping.level);
    return (entry.page << own ^ (pages & kFrameBits)) >> std::max(own, cpu::kPageShift + mask) == 0;
  };
  for (Set& set : sets_) {
    for (Entry& entry : set.ways) {
      if (entry.mapping.level != 0 &&
          (granularity == Granularity::kGlobal ||
           (entry.domain == domain && (granularity == Granularity::kDomain || overlaps(entry))))) {
        entry = {};
      }
    }
  }
  return true;
}

void Translator::visit(cpu::StateVisitor& visitor) {
  visitor.field("contexts", contexts_);
  visitor.field("iotlb", sets_);
}

}  // namespace emulator::vtd
