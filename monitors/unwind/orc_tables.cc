#include "monitors/unwind/orc_tables.h"

#include <algorithm>

namespace monitors::unwind {
namespace {

// The header came with the new numbers, and is surer than a version that has backports.
OrcTable::Layout layout_of(const Kernel& kernel) {
  return kernel.symbols().find("__start_orc_header") || kernel.version() >= Version{6, 4}
             ? OrcTable::Layout::kRenumbered
             : OrcTable::Layout::kOriginal;
}

}  // namespace

std::optional<OrcTable> orc_table_of(const Kernel& kernel) {
  const auto first = kernel.symbols().find("__start_orc_unwind_ip");
  const auto end = kernel.symbols().find("__stop_orc_unwind_ip");
  const auto entries = kernel.symbols().find("__start_orc_unwind");
  if (!first || !end || !entries) {
    return std::nullopt;
  }
  return OrcTable{*first, *entries, (*end - *first) / kOrcAddressSize, layout_of(kernel)};
}

std::optional<OrcTable> orc_table_of(const LoadedModule& module, const Kernel& kernel,
                                     const AddressSpace& space) {
  const auto read = [&]<typename T>(std::string_view name, T& value) {
    const auto field = kernel.field("module", name);
    return field && space.read(module.descriptor + field->offset,
                               std::as_writable_bytes(std::span(&value, 1)));
  };
  OrcTable table;
  std::uint32_t count = 0;
  if (!read("arch.orc_unwind_ip", table.addresses) || !read("arch.orc_unwind", table.entries) ||
      !read("arch.num_orcs", count)) {
    return std::nullopt;
  }
  table.count = count;
  table.layout = layout_of(kernel);
  return table;
}

std::vector<Frame> backtrace(const Inspection& guest, const AddressSpace& space,
                             const cpu::Registers& registers) {
  const auto own = guest.kernel() == nullptr ? std::nullopt : orc_table_of(*guest.kernel());
  const std::vector<LoadedModule> modules = own ? guest.modules() : std::vector<LoadedModule>();
  return backtrace(space, registers, [&](sva::Virtual address) -> std::optional<OrcTable> {
    if (guest.kernel_image().contains(address)) {
      return own;
    }
    for (const LoadedModule& module : modules) {
      if (std::ranges::any_of(module.regions, [&](auto part) { return part.contains(address); })) {
        return orc_table_of(module, *guest.kernel(), space);
      }
    }
    return std::nullopt;
  });
}

}  // namespace monitors::unwind
