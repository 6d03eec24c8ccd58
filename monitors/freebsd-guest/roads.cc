#include "monitors/freebsd-guest/roads.h"

#include <algorithm>
#include <utility>

#include "monitors/frames/mapped_runs.h"

namespace monitors::freebsd_guest {
namespace {

constexpr std::uint64_t kMaxTracepoints = 1U << 16;
constexpr std::uint32_t kJumpSize = 5;

// Static tracepoints are patched in place from FreeBSD 15.
void describe_code(Region& region, const std::vector<Symbol>& symbols, const AddressSpace& space) {
  struct Tracepoint {
    sva::Virtual probe, site, target, next;
  };
  sva::Virtual first;
  sva::Virtual end;
  for (const Symbol& symbol : symbols) {
    first = symbol.name == "__start_set_sdt_tracepoint_set" ? symbol.address : first;
    end = symbol.name == "__stop_set_sdt_tracepoint_set" ? symbol.address : end;
    if (symbol.is_code) {
      region.functions.push_back(symbol.address);
    }
  }
  std::vector<Tracepoint> listed(std::min((end - first) / sizeof(Tracepoint), kMaxTracepoints));
  if (space.read(first, std::as_writable_bytes(std::span(listed)))) {
    for (const Tracepoint& entry : listed) {
      region.sites.push_back({.address = entry.site,
                              .target = entry.target,
                              .kind = PatchSite::Kind::kBranch,
                              .size = kJumpSize});
    }
  }
}

Region region_of(const LoadedModule& module, sva::VirtualRange bytes) {
  Region region = {{.bytes = bytes, .origin = sva::CodeOrigin::kModule, .name = module.name}};
  region.allocation = module.descriptor;
  return region;
}

}  // namespace

Region image_code(const Kernel& kernel, const AddressSpace& space) {
  Region region = {{.bytes = kernel.section("btext", "etext"), .origin = sva::CodeOrigin::kImage}};
  describe_code(region, kernel.symbols().all(), space);
  return region;
}

Roads::Roads(Hardware& hardware, GuestOs& os, const Structures& structures)
    : hardware_(hardware),
      os_(os),
      structures_(structures),
      scopes_(hardware,
              [this](const CallScopes::Call& call) {
                if (is_in("link_elf_load_file", call.return_address)) {
                  os_.map().release(call.argument);
                  add_module(structures_.describe(os_.address_space(), call.argument));
                }
              }),
      hooks_(hardware) {
  if (const auto protect = os.symbol("link_elf_protect")) {
    scopes_.follow(*protect, 0);
  }
  if (const auto load = os.symbol("linker_load_dependencies")) {
    hooks_.observe({.address = load, .privilege = sva::Privilege::kKernel},
                   [this](const sva::Instruction& entry) { on_placed(entry); });
  }
  if (const auto unload = os.symbol("elf_cpu_unload_file")) {
    hooks_.observe({.address = unload, .privilege = sva::Privilege::kKernel},
                   [this](const sva::Instruction& entry) {
                     if (is_in("link_elf_unload_file", return_address_at(hardware_, entry))) {
                       os_.map().release(sva::Virtual(entry.argument(0)));
                     }
                   });
  }
}

void Roads::require_complete() const {
  for (const char* function :
       {"link_elf_protect", "linker_load_dependencies", "elf_cpu_unload_file"}) {
    os_.kernel().symbol(function);
  }
}

void Roads::add_present_code() {
  for (const LoadedModule& module : os_.loaded_modules()) {
    os_.map().release(module.descriptor);
    add_module(module);
  }
}

bool Roads::is_in(std::string_view name, sva::Virtual address) const {
  const auto function = os_.kernel().symbols().around(address);
  return function && function->name == name;
}

void Roads::on_placed(const sva::Instruction& entry) {
  if (is_in("link_elf_load_file", return_address_at(hardware_, entry))) {
    const AddressSpace space = os_.address_space();
    const LoadedModule module = structures_.describe(space, sva::Virtual(entry.argument(0)));
    Region region = region_of(module, module.regions.front());
    region.is_guarded = false;
    const auto table = Structures::symbols_of(space, module.descriptor);
    describe_code(region, table ? table->read_all(space) : std::vector<Symbol>(), space);
    os_.map().add(std::move(region), space);
  }
}

// A page that holds both code and data stays writable.
void Roads::add_module(const LoadedModule& module) {
  const AddressSpace space = os_.address_space();
  const auto table = Structures::symbols_of(space, module.descriptor);
  const std::vector<Symbol> symbols = table ? table->read_all(space) : std::vector<Symbol>();
  for (const MappedRun& run : runs_of_module(space, module.regions.front())) {
    Region region = region_of(module, run.bytes);
    region.is_guarded = !run.rights.writable;
    if (run.rights.executable) {
      describe_code(region, symbols, space);
    } else if (run.rights.writable) {
      continue;
    } else {
      region.type = sva::FrameType::kReadOnlyData;
    }
    os_.map().add(std::move(region), space);
  }
}

}  // namespace monitors::freebsd_guest
