#include "monitors/guest_os.h"

#include <fmt/core.h>

#include <algorithm>

#include "monitors/programs/program_os.h"

namespace monitors {

GuestOs::GuestOs(Hardware& hardware, const Kernel& kernel)
    : hardware_(hardware),
      kernel_(kernel),
      map_(hardware),
      page_tables_(hardware),
      patches_(map_),
      forgetting_(map_,
                  [this](const Region& region, KernelMap::Change change, bool /*is_loading*/) {
                    if (change == KernelMap::Change::kReleased) {
                      patches_.forget(region.bytes);
                    }
                  }) {}

void GuestOs::visit(sva::StateVisitor& visitor) {
  map_.visit(visitor);
  patches_.visit(visitor);
  page_tables_.visit(visitor);
  visitor.field("system calls", system_calls_.first);
  visitor.field("system call count", system_calls_.count);
  visitor.field("system call size", system_calls_.entry_size);
  visitor.field("fixed bytes", system_calls_.fixed);
  visitor.field("interrupt table", interrupt_table_);
  visitor.field("table pages", table_pages_);
  for (std::vector<char>& gap : gaps_) {
    visitor.field("gap", gap);
  }
  visit_own(visitor);
}

void GuestOs::trust_pages(sva::VirtualRange bytes) {
  for (sva::Virtual page = bytes.first.page(); page < bytes.first + bytes.size;
       page = page + sva::kPageSize) {
    const auto frame = translate(page);
    if (!frame) {
      throw sva::CannotArm("the table is not mapped");
    }
    if (!trusted_frame(page)) {
      table_pages_.push_back({.address = page, .frame = *frame});
    }
  }
}

void GuestOs::note_entry_tables() {
  const auto note_pages = [this](sva::VirtualRange bytes) { trust_pages(bytes); };
  learn(sva::Knowledge::kSystemCallTable, [&] {
    system_calls_ = find_system_calls();
    std::ranges::for_each(system_calls_.fixed, note_pages);
  });
  learn(sva::Knowledge::kEntryPoints, [&] {
    require(sva::Knowledge::kEntryPoints);
    constexpr std::uint64_t kVectors = 256;
    interrupt_table_ = {.first = control_registers().interrupt_table,
                        .size = kVectors * sizeof(sva::Gate)};
    note_pages(interrupt_table_);
  });
}

sva::SystemCallTable GuestOs::system_call_table() const {
  require(sva::Knowledge::kSystemCallTable);
  return system_calls_;
}

sva::VirtualRange GuestOs::interrupt_table() const {
  require(sva::Knowledge::kEntryPoints);
  return interrupt_table_;
}

std::optional<sva::VirtualRange> GuestOs::own_interrupt_table(std::uint32_t /*cpu*/) const {
  return std::nullopt;
}

std::optional<std::uint64_t> GuestOs::own_msr(std::uint32_t /*cpu*/,
                                              std::uint32_t /*number*/) const {
  return std::nullopt;
}

std::string GuestOs::why_not_booted() const {
  return fmt::format("the run ended before {} had finished booting",
                     monitors::name_of(kernel_.os()));
}

AddressSpace GuestOs::address_space(const cpu::Registers& registers) const {
  const auto root = kernel_root();
  if (registers.in_vmx_guest) {
    return {hardware_, root ? AddressSpace::Paging::kFourLevel : AddressSpace::Paging::kLegacy,
            root.value_or(sva::Physical())};
  }
  const AddressSpace space(hardware_, registers);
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

std::optional<std::uint64_t> GuestOs::field_size(std::string_view structure,
                                                 std::string_view field) const {
  const auto found = kernel_.field(structure, field);
  return found ? std::optional(found->size) : std::nullopt;
}

void GuestOs::require(sva::Knowledge knowledge) const {
  const std::vector<char>& gap = gaps_.at(static_cast<std::size_t>(knowledge));
  if (!gap.empty()) {
    throw sva::CannotArm({gap.begin(), gap.end()});
  }
}

sva::FrameType GuestOs::frame_type(sva::Physical address) const {
  if (is_ghost(address)) {
    return sva::FrameType::kGhost;
  }
  const sva::FrameType type = map_.type_of(address);
  return type == sva::FrameType::kData && page_tables_.is_table(address)
             ? sva::FrameType::kPageTable
             : type;
}

std::vector<sva::CodeRegion> GuestOs::code_regions() const {
  std::vector<sva::CodeRegion> code;
  for (const auto& [first, region] : map_.regions()) {
    if (region.type == sva::FrameType::kCode) {
      code.push_back(region);
    }
  }
  return code;
}

std::optional<sva::Physical> GuestOs::trusted_frame(sva::Virtual address) const {
  const auto table = std::ranges::find(table_pages_, address.page(), &TablePage::address);
  return table == table_pages_.end() ? map_.frame_of(address)
                                     : table->frame + address.page_offset();
}

std::optional<sva::Virtual> GuestOs::trusted_address(sva::Physical address) const {
  return map_.address_of(address);
}

bool GuestOs::is_root_table(sva::Physical frame) const {
  return page_tables_.is_root(frame) && map_.type_of(frame) == sva::FrameType::kData &&
         !page_tables_.is_lower_table(frame);
}

bool GuestOs::is_granted(const sva::MemoryAccess& access) const {
  return ghost_frames_.is_granted && ghost_frames_.is_granted(access);
}

bool GuestOs::is_honest_gate(unsigned /*vector*/, const sva::Gate& /*before*/,
                             const sva::Gate& /*after*/) const {
  return false;
}

bool GuestOs::may_clear_write_protection(sva::Virtual /*instruction*/) const {
  return false;
}

sva::ControlRegisters GuestOs::control_registers() const {
  const cpu::Registers registers = hardware_.registers(hardware_.running());
  return {.cr0 = registers.cr0,
          .cr4 = registers.cr4,
          .interrupt_table = sva::Virtual(registers.interrupt_table.value())};
}

std::optional<std::uint64_t> GuestOs::msr(std::uint32_t number) const {
  return hardware_.system_call_msr(hardware_.running(), number);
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

std::optional<std::string> GuestOs::read_text(sva::Virtual address, std::size_t most) const {
  return address_space().read_text(address, most);
}

std::optional<sva::Virtual> GuestOs::current_thread() const {
  const cpu::Registers registers = hardware_.registers(hardware_.running());
  return registers.in_vmx_guest ? std::nullopt : thread_of(registers);
}

std::optional<sva::Process> GuestOs::current_process() const {
  const cpu::CpuIndex cpu = hardware_.running();
  return hardware_.registers(cpu).in_vmx_guest ? std::nullopt : process_on(cpu);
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
  if (!place) {
    const Region* region = map_.region_at(address);
    return region == nullptr ? "" : fmt::format("[{}]", region->name);
  }
  if (!place->symbol) {
    return fmt::format("[{}]", place->module);
  }
  return fmt::format("{} [{}]",
                     symbol_with_offset(place->symbol->name, address - place->symbol->address),
                     place->module);
}

void GuestOs::learn(sva::Knowledge knowledge, const std::function<void()>& learning) {
  try {
    learning();
  } catch (const sva::CannotArm& refusal) {
    lack(knowledge, refusal.what());
  }
}

void GuestOs::lack(sva::Knowledge knowledge, std::string_view why) {
  gaps_.at(static_cast<std::size_t>(knowledge)).assign(why.begin(), why.end());
}

void GuestOs::add_to_map(Region region) {
  if (!map_.add(std::move(region), address_space())) {
    throw sva::CannotArm(
        "a section of the kernel is not wholly mapped, or shares pages with another");
  }
}

const sva::ControlFlow& GuestOs::control_flow() const {
  throw sva::CannotArm(
      fmt::format("sva-emu does not know how {} switches stacks and fixes up faults",
                  monitors::name_of(kernel_.os())));
}

std::unique_ptr<ProgramOs> GuestOs::program_os() const {
  throw sva::CannotArm(
      fmt::format("sva-emu does not know the system calls of {}", monitors::name_of(kernel_.os())));
}

FileMonitor& GuestOs::files() {
  throw sva::CannotArm(
      fmt::format("sva-emu does not know how {} reads files", monitors::name_of(kernel_.os())));
}

sva::Virtual per_cpu_area(const cpu::Registers& registers) {
  const sva::Virtual active(registers.gs_base.value());
  return registers.privilege_level == 0 && in_upper_half(active)
             ? active
             : sva::Virtual(registers.kernel_gs_base.value());
}

}  // namespace monitors
