#include "monitors/guest_os.h"

#include <fmt/core.h>

namespace monitors {

std::string GuestOs::why_not_booted() const {
  return fmt::format("the run ended before {} had finished booting",
                     monitors::name_of(kernel_.os()));
}

AddressSpace GuestOs::address_space(cpu::CpuIndex cpu) const {
  const AddressSpace space(hardware_, hardware_.registers(cpu));
  const auto root = kernel_root();
  return root ? space.with_kernel_root(*root) : space;
}

std::optional<ModulePlace> GuestOs::place_in_module(sva::Virtual address) const {
  if (!in_upper_half(address)) {
    return std::nullopt;
  }
  for (const LoadedModule& module : loaded_modules()) {
    for (const sva::VirtualRange region : module.regions) {
      if (region.contains(address)) {
        const auto table = symbols_of(module);
        return ModulePlace{
            .module = module.name,
            .symbol = table ? table->around(address_space(), region, address) : std::nullopt};
      }
    }
  }
  return std::nullopt;
}

std::optional<sva::Virtual> GuestOs::symbol(std::string_view name) const {
  return kernel_.symbols().find(name);
}

std::optional<std::uint64_t> GuestOs::field_offset(std::string_view structure,
                                                   std::string_view field) const {
  const auto found = kernel_.field(structure, field);
  return found ? std::optional(found->offset) : std::nullopt;
}

std::optional<sva::Physical> GuestOs::translate(sva::Virtual address) const {
  return address_space().translate(address);
}

bool GuestOs::read(sva::Virtual address, std::span<std::byte> data) const {
  return address_space().read(address, data);
}

bool GuestOs::read(sva::Physical address, std::span<std::byte> data) const {
  return hardware_.read(address, data);
}

std::optional<sva::Process> GuestOs::current_process() const {
  return process_on(hardware_.running());
}

std::vector<sva::Module> GuestOs::modules() const {
  const std::vector<LoadedModule> loaded = loaded_modules();
  return {loaded.begin(), loaded.end()};
}

std::string GuestOs::name_of(sva::Virtual address) const {
  if (image().contains(address)) {
    return kernel_.symbols().name_of(address);
  }
  const auto place = place_in_module(address);
  if (!place || !place->symbol) {
    return place ? fmt::format("[{}]", place->module) : "";
  }
  return fmt::format("{} [{}]",
                     symbol_with_offset(place->symbol->name, address - place->symbol->address),
                     place->module);
}

sva::Virtual per_cpu_area(const cpu::Registers& registers) {
  const sva::Virtual active(registers.gs_base.value());
  return registers.privilege_level == 0 && in_upper_half(active)
             ? active
             : sva::Virtual(registers.kernel_gs_base.value());
}

}  // namespace monitors
