#include "monitors/linux-guest/regions.h"

#include <algorithm>
#include <array>
#include <utility>

#include "monitors/frames/mapped_runs.h"

namespace monitors::linux_guest {
namespace {

constexpr std::uint64_t kMaxSites = 1U << 18;
constexpr std::uint32_t kCallSize = 5;

// Each 32-bit member is a distance from itself.
struct JumpLabel {
  std::int32_t site, target;
  std::int64_t key;
};
struct StaticCall {
  std::int32_t site, key;
};

struct Table {
  sva::Virtual first;
  std::uint64_t count = 0;
};

sva::Virtual follow(sva::Virtual member, std::int32_t distance) {
  return member + static_cast<std::uint64_t>(distance);
}

class SiteList {
 public:
  explicit SiteList(const AddressSpace& space) : space_(space) {}

  void add_tables(Table jump_labels, Table static_calls, Table traced_calls) {
    for_each<JumpLabel>(jump_labels, [this](sva::Virtual at, const JumpLabel& entry) {
      const sva::Virtual site = follow(at, entry.site);
      const auto opcode = space_.read<std::uint8_t>(site);
      sites_.push_back({.address = site,
                        .target = follow(at + sizeof entry.site, entry.target),
                        .kind = PatchSite::Kind::kBranch,
                        .size = opcode == 0x66 || opcode == 0xeb ? 2 : kCallSize});
    });
    for_each<StaticCall>(static_calls, [this](sva::Virtual at, const StaticCall& entry) {
      const bool is_tail = follow(at + sizeof entry.site, entry.key).value() % 2 != 0;
      add(follow(at, entry.site), is_tail ? PatchSite::Kind::kTailCall : PatchSite::Kind::kCall);
    });
    for_each<sva::Virtual>(traced_calls, [this](sva::Virtual, sva::Virtual site) {
      add(site, PatchSite::Kind::kCall);
    });
  }

  void add_named(const Symbol& symbol) {
    if (symbol.name.starts_with("__SCT__") || symbol.name == "ftrace_graph_call") {
      add(symbol.address, PatchSite::Kind::kTailCall);
    } else if (symbol.name == "ftrace_call" || symbol.name == "ftrace_regs_call") {
      add(symbol.address, PatchSite::Kind::kCall);
    }
  }

  std::vector<PatchSite> take() { return std::move(sites_); }

 private:
  void add(sva::Virtual site, PatchSite::Kind kind) {
    const bool is_conditional =
        kind == PatchSite::Kind::kTailCall && space_.read<std::uint8_t>(site) == 0x0f;
    sites_.push_back({.address = site,
                      .target = {},
                      .kind = kind,
                      .size = kCallSize + (is_conditional ? 1 : 0)});
  }

  template <typename Entry, typename Action>
  void for_each(Table table, Action action) const {
    std::vector<Entry> entries(std::min(table.count, kMaxSites));
    if (space_.read(table.first, std::as_writable_bytes(std::span(entries)))) {
      for (std::size_t i = 0; i < entries.size(); ++i) {
        action(table.first + (i * sizeof(Entry)), entries[i]);
      }
    }
  }

  const AddressSpace& space_;
  std::vector<PatchSite> sites_;
};

// The padding before a function has a name of its own from Linux 6.2.
bool is_function(const Symbol& symbol) {
  return symbol.is_code && !symbol.name.starts_with("__pfx_");
}

void describe_code(Region& region, const std::vector<Symbol>& symbols, SiteList sites) {
  for (const Symbol& symbol : symbols) {
    sites.add_named(symbol);
    if (is_function(symbol)) {
      region.functions.push_back(symbol.address);
    }
  }
  region.sites = sites.take();
}

template <typename Entry>
Table table_between(const Kernel& kernel, std::string_view first, std::string_view end) {
  if (!kernel.symbols().find(first)) {
    return {};
  }
  const sva::VirtualRange bytes = kernel.section(first, end);
  return {.first = bytes.first, .count = bytes.size / sizeof(Entry)};
}

}  // namespace

Region image_code(const Kernel& kernel, const AddressSpace& space) {
  Region region = {{.bytes = kernel.section("_text", "_etext"), .origin = sva::CodeOrigin::kImage}};
  SiteList sites(space);
  sites.add_tables(
      table_between<JumpLabel>(kernel, "__start___jump_table", "__stop___jump_table"),
      table_between<StaticCall>(kernel, "__start_static_call_sites", "__stop_static_call_sites"),
      table_between<sva::Virtual>(kernel, "__start_mcount_loc", "__stop_mcount_loc"));
  describe_code(region, kernel.symbols().all(), std::move(sites));
  return region;
}

// With __ro_after_init.
Region image_read_only_data(const Kernel& kernel) {
  return {{.bytes = kernel.section("__start_rodata", "__end_rodata"),
           .origin = sva::CodeOrigin::kImage},
          sva::FrameType::kReadOnlyData};
}

ModuleRegions::ModuleRegions(const Kernel& kernel)
    : parts_(find_parts(kernel)),
      jump_labels_{kernel.field("module", "jump_entries"),
                   kernel.field("module", "num_jump_entries")},
      static_calls_{kernel.field("module", "static_call_sites"),
                    kernel.field("module", "num_static_call_sites")},
      traced_calls_{kernel.field("module", "ftrace_callsites"),
                    kernel.field("module", "num_ftrace_callsites")} {}

std::vector<ModuleRegions::Part> ModuleRegions::find_parts(const Kernel& kernel) try {
  using enum sva::FrameType;
  std::vector<Part> parts;
  const auto array = kernel.field("module", "mem");  // from Linux 6.4
  if (!array) {
    for (const std::string layout : {"core_layout.", "init_layout."}) {
      const auto at = [&](const char* field) { return kernel.offset("module", layout + field); };
      parts.push_back({at("base"), std::nullopt, at("text_size"), kCode, true});
      parts.push_back({at("base"), at("text_size"), at("ro_size"), kReadOnlyData, true});
      parts.push_back({at("base"), at("ro_size"), at("ro_after_init_size"), kReadOnlyData, false});
    }
    return parts;
  }
  const std::uint64_t base = kernel.offset("module_memory", "base");
  const std::uint64_t size = kernel.offset("module_memory", "size");
  const Types* types = kernel.types();
  for (const std::string_view name :
       {"MOD_TEXT", "MOD_INIT_TEXT", "MOD_RODATA", "MOD_INIT_RODATA", "MOD_RO_AFTER_INIT"}) {
    const auto index = types == nullptr ? std::nullopt : types->enumerator("mod_mem_type", name);
    if (!index) {
      return {};
    }
    const std::uint64_t entry =
        array->offset + (*index * types->size_of("module_memory").value_or(0));
    parts.push_back({entry + base, std::nullopt, entry + size,
                     name.ends_with("TEXT") ? kCode : kReadOnlyData,
                     !name.ends_with("AFTER_INIT")});
  }
  return parts;
} catch (const sva::CannotArm&) {
  return {};
}

std::vector<Region> ModuleRegions::describe(const AddressSpace& space, const LoadedModule& module,
                                            const std::vector<Symbol>& symbols) const {
  const auto table = [&](const TableFields& fields) -> Table {
    if (!fields.first || !fields.count) {
      return {};
    }
    return {
        .first = space.read<sva::Virtual>(module.descriptor + fields.first->offset)
                     .value_or(sva::Virtual()),
        .count = space.read<std::uint32_t>(module.descriptor + fields.count->offset).value_or(0)};
  };
  SiteList sites(space);
  sites.add_tables(table(jump_labels_), table(static_calls_), table(traced_calls_));

  std::vector<Region> regions = split(space, module);
  for (Region& region : regions) {
    region.origin = sva::CodeOrigin::kModule;
    region.name = module.name;
    if (region.type == sva::FrameType::kCode) {
      describe_code(region, symbols, sites);
    }
  }
  return regions;
}

std::vector<Region> ModuleRegions::split(const AddressSpace& space,
                                         const LoadedModule& module) const {
  std::vector<Region> regions;
  for (const Part& part : parts_) {
    const auto number = [&](std::uint64_t offset) -> std::uint64_t {
      return space.read<std::uint32_t>(module.descriptor + offset).value_or(0);
    };
    const auto base =
        space.read<sva::Virtual>(module.descriptor + part.base).value_or(sva::Virtual());
    const std::uint64_t start = part.start ? number(*part.start) : 0;
    Region& region = regions.emplace_back();
    region.bytes = {.first = base + start, .size = number(part.end) - start};
    region.type = part.type;
    region.is_guarded = part.is_guarded;
    region.allocation = base;
  }
  for (const sva::VirtualRange allocation :
       knows_sites() ? decltype(module.regions)() : module.regions) {
    for (const MappedRun& run : runs_of_module(space, allocation)) {
      if (run.rights.executable || !run.rights.writable) {
        Region& region = regions.emplace_back();
        region.bytes = run.bytes;
        region.type = run.rights.executable ? sva::FrameType::kCode : sva::FrameType::kReadOnlyData;
        region.is_guarded = !run.rights.executable;
        region.allocation = allocation.first;
      }
    }
  }
  return regions;
}

}  // namespace monitors::linux_guest
