#include "monitors/linux-guest/modules.h"

#include <algorithm>
#include <array>

namespace monitors::linux_guest {
namespace {

constexpr unsigned kMaxModules = 4096;
constexpr std::uint64_t kMaxRegions = 16;
constexpr std::size_t kMaxModuleName = 56;

// struct module starts with its state, its link and its name, unless its layout is randomised.
constexpr Field kUsualLink = {.offset = 8};
constexpr Field kUsualName = {.offset = 24};
// Every struct module is longer than this, and has its regions and symbols within it.
using ModuleWords = std::array<std::uint64_t, 96>;
constexpr sva::Virtual kLowestModuleAddress(0xffff'ffff'a000'0000);

// A region is the address of a page, followed by a size in pages.
std::vector<sva::VirtualRange> guess_regions(const ModuleWords& words) {
  constexpr std::uint32_t kMaxRegionSize = 1U << 28;
  std::vector<sva::VirtualRange> regions;
  for (std::size_t i = 0; i + 1 < words.size() && regions.size() < kMaxRegions; ++i) {
    const sva::Virtual base(words.at(i));
    const auto size = static_cast<std::uint32_t>(words.at(i + 1));
    if (base >= kLowestModuleAddress && base.page_offset() == 0 && size != 0 &&
        size % sva::kPageSize == 0 && size < kMaxRegionSize) {
      regions.push_back({.first = base, .size = size});
    }
  }
  return regions;
}

}  // namespace

Modules::Modules(const Kernel& kernel)
    : list_head_(kernel.symbols().find("modules")),
      link_(kernel.field("module", "list").value_or(kUsualLink).offset),
      name_(kernel.field("module", "name").value_or(kUsualName).offset),
      kallsyms_(kernel.field("module", "kallsyms")),
      regions_(find_regions(kernel)) {}

std::vector<Modules::RegionFields> Modules::find_regions(const Kernel& kernel) try {
  const auto array = kernel.field("module", "mem");  // from Linux 6.4
  const Types* types = kernel.types();
  const std::uint64_t stride = types == nullptr ? 0 : types->size_of("module_memory").value_or(0);
  if (!array || stride == 0) {
    return {{.base = kernel.offset("module", "core_layout.base"),
             .size = kernel.offset("module", "core_layout.size")},
            {.base = kernel.offset("module", "init_layout.base"),
             .size = kernel.offset("module", "init_layout.size")}};
  }
  const std::uint64_t base = array->offset + kernel.offset("module_memory", "base");
  const std::uint64_t size = array->offset + kernel.offset("module_memory", "size");
  std::vector<RegionFields> regions;
  for (std::uint64_t i = 0; i < std::min(array->size / stride, kMaxRegions); ++i) {
    regions.push_back({.base = base + (i * stride), .size = size + (i * stride)});
  }
  return regions;
} catch (const sva::CannotArm&) {
  return {};
}

std::vector<LoadedModule> Modules::list(const AddressSpace& space) const {
  std::vector<LoadedModule> modules;
  for (auto link = list_head_ ? space.read<sva::Virtual>(*list_head_) : std::nullopt;
       link && link != list_head_ && modules.size() < kMaxModules;
       link = space.read<sva::Virtual>(*link)) {
    modules.push_back(describe(space, *link - link_));
  }
  return modules;
}

LoadedModule Modules::describe(const AddressSpace& space, sva::Virtual module) const {
  return {{.name = space.read_text(module + name_, kMaxModuleName).value_or("?"),
           .regions = regions_of(space, module)},
          module};
}

std::optional<ElfSymbols> Modules::symbols_of(const AddressSpace& space,
                                              sva::Virtual module) const {
  if (kallsyms_) {
    const auto table = space.read<sva::Virtual>(module + kallsyms_->offset);
    return table ? space.read<ElfSymbols>(*table) : std::nullopt;
  }
  for (const std::uint64_t word : space.read<ModuleWords>(module).value_or(ModuleWords())) {
    const auto table = space.read<ElfSymbols>(sva::Virtual(word));
    if (table && table->is_plausible(space)) {
      return table;
    }
  }
  return std::nullopt;
}

std::vector<sva::VirtualRange> Modules::regions_of(const AddressSpace& space,
                                                   sva::Virtual module) const {
  if (regions_.empty()) {
    return guess_regions(space.read<ModuleWords>(module).value_or(ModuleWords()));
  }
  std::vector<sva::VirtualRange> regions;
  for (const RegionFields& fields : regions_) {
    const auto base = space.read<sva::Virtual>(module + fields.base).value_or(sva::Virtual());
    const auto size = space.read<std::uint32_t>(module + fields.size).value_or(0);
    if (base != sva::Virtual() && size != 0) {
      regions.push_back({.first = base, .size = size});
    }
  }
  return regions;
}

}  // namespace monitors::linux_guest
