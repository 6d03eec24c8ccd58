#include "monitors/linux-guest/modules.h"

#include <elf.h>
#include <fmt/core.h>

#include <algorithm>

namespace monitors::linux_guest {
namespace {

constexpr unsigned kMaxModules = 4096;
constexpr std::uint64_t kMaxRegions = 16;
constexpr std::uint32_t kMaxSymbols = 1U << 17;
constexpr std::size_t kMaxModuleName = 56;
constexpr std::size_t kMaxSymbolName = 128;

}  // namespace

Modules::Modules(const Kernel& kernel)
    : list_head_(kernel.symbol("modules")),
      link_(kernel.offset("module", "list")),
      name_(kernel.offset("module", "name")),
      kallsyms_(kernel.offset("module", "kallsyms")),
      regions_(find_regions(kernel)),
      symbols_(kernel.offset("mod_kallsyms", "symtab")),
      symbol_count_(kernel.offset("mod_kallsyms", "num_symtab")),
      strings_(kernel.offset("mod_kallsyms", "strtab")) {}

std::vector<Modules::RegionFields> Modules::find_regions(const Kernel& kernel) {
  const auto array = kernel.field("module", "mem");  // from Linux 6.4
  const std::uint64_t stride = kernel.types().size_of("module_memory").value_or(0);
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
}

std::string Modules::name_of(const AddressSpace& space, sva::Virtual address) const {
  auto link = space.read<sva::Virtual>(list_head_);
  for (unsigned seen = 0; link && *link != list_head_ && seen < kMaxModules; ++seen) {
    const sva::Virtual module = *link - link_;
    if (const auto region = region_around(space, module, address)) {
      const std::string name = space.read_text(module + name_, kMaxModuleName).value_or("?");
      const auto symbol = symbol_in(space, module, *region, address);
      return symbol ? fmt::format("{} [{}]", *symbol, name) : fmt::format("[{}]", name);
    }
    link = space.read<sva::Virtual>(*link);
  }
  return {};
}

std::optional<sva::VirtualRange> Modules::region_around(const AddressSpace& space,
                                                        sva::Virtual module,
                                                        sva::Virtual address) const {
  for (const RegionFields& fields : regions_) {
    const sva::VirtualRange region = {
        .first = space.read<sva::Virtual>(module + fields.base).value_or(sva::Virtual()),
        .size = space.read<std::uint32_t>(module + fields.size).value_or(0)};
    if (region.contains(address)) {
      return region;
    }
  }
  return std::nullopt;
}

// While a module's init function runs, `kallsyms` points at a table that has its init symbols too.
std::optional<std::string> Modules::symbol_in(const AddressSpace& space, sva::Virtual module,
                                              sva::VirtualRange region,
                                              sva::Virtual address) const {
  const auto table = space.read<sva::Virtual>(module + kallsyms_);
  if (!table) {
    return std::nullopt;
  }
  const auto first = space.read<sva::Virtual>(*table + symbols_);
  const auto count = space.read<std::uint32_t>(*table + symbol_count_);
  const auto strings = space.read<sva::Virtual>(*table + strings_);
  if (!first || !count || !strings) {
    return std::nullopt;
  }
  std::vector<Elf64_Sym> symbols(std::min(*count, kMaxSymbols));
  if (!space.read(*first, std::as_writable_bytes(std::span(symbols)))) {
    return std::nullopt;
  }

  const Elf64_Sym* nearest = nullptr;
  for (const Elf64_Sym& symbol : symbols) {
    const sva::Virtual start(symbol.st_value);
    if (symbol.st_name != 0 && symbol.st_shndx != SHN_UNDEF && region.contains(start) &&
        start <= address && (nearest == nullptr || symbol.st_value > nearest->st_value)) {
      nearest = &symbol;
    }
  }
  if (nearest == nullptr) {
    return std::nullopt;
  }
  const auto name = space.read_text(*strings + nearest->st_name, kMaxSymbolName);
  if (!name) {
    return std::nullopt;
  }
  return symbol_with_offset(*name, address.value() - nearest->st_value);
}

}  // namespace monitors::linux_guest
