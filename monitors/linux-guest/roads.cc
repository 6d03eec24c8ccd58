#include "monitors/linux-guest/roads.h"

#include <algorithm>
#include <array>
#include <utility>

#include "monitors/frames/mapped_runs.h"

namespace monitors::linux_guest {
namespace {

struct Road {
  std::string_view function;
  Maker maker;
};

constexpr std::array kRoads = {
    Road{"bpf_int_jit_compile", Maker::kBpf},
    Road{"bpf_jit_free", Maker::kBpf},
    Road{"bpf_prog_pack_free", Maker::kBpf},
    Road{"bpf_trampoline_update", Maker::kBpf},
    Road{"bpf_dispatcher_change_prog", Maker::kBpf},
    Road{"bpf_struct_ops_map_update_elem", Maker::kBpf},
    Road{"bpf_struct_ops_test_run", Maker::kBpf},
    Road{"arch_ftrace_update_trampoline", Maker::kFtrace},
    Road{"arch_prepare_kprobe", Maker::kKprobes},
    Road{"arch_prepare_optimized_kprobe", Maker::kKprobes},
    Road{"module_finalize", Maker::kThunks},
};

constexpr std::array<std::string_view, 5> kMakerNames = {"boot", "bpf", "ftrace", "kprobes",
                                                         "thunks"};
// Without KASLR it starts lower, but the image may then end no higher.
constexpr sva::Virtual kModuleAreaEnd(0xffff'ffff'ff00'0000);
constexpr std::array kModuleAreaParts = {sva::Virtual(0xffff'ffff'a000'0000),
                                         sva::Virtual(0xffff'ffff'c000'0000)};

// enum module_state
constexpr std::uint32_t kLive = 0;
constexpr std::uint32_t kComing = 1;
constexpr std::uint32_t kUnformed = 3;

// The compiler's clones of a function have a suffix, such as ".isra.0".
std::string_view without_suffix(std::string_view name) {
  return name.substr(0, name.find('.'));
}

}  // namespace

Roads::Roads(Hardware& hardware, GuestOs& os, const Modules& modules)
    : hardware_(hardware),
      os_(os),
      modules_(modules),
      module_regions_(os.kernel()),
      notifiers_(os.symbol("module_notify_list")),
      scopes_(hardware),
      hooks_(hardware) {
  const SymbolTable& symbols = os.kernel().symbols();
  for (std::size_t i = 0; i < symbols.size(); ++i) {
    const Symbol symbol = symbols.at(i);
    const auto road = std::ranges::find(kRoads, without_suffix(symbol.name), &Road::function);
    if (road != kRoads.end() && symbol.is_code && !symbol.name.ends_with(".cold")) {
      scopes_.follow(symbol.address, static_cast<std::uint64_t>(road->maker));
    }
  }
  observe("blocking_notifier_call_chain_robust", &Roads::on_module_coming);
  observe("blocking_notifier_call_chain", &Roads::on_notification);
  observe("set_memory_x", &Roads::on_made_executable);
  observe("set_memory_rox", &Roads::on_made_executable);
  observe("module_memfree", &Roads::on_free);
  observe("execmem_free", &Roads::on_free);  // from Linux 6.10
}

void Roads::require_complete() const {
  const Kernel& kernel = os_.kernel();
  if (kernel.version() < Version{6, 1} || kernel.version() > Version{6, 12}) {
    throw sva::CannotArm("the ways in which Linux adds code are known from 6.1 to 6.12 only");
  }
  if (notifiers_) {
    kernel.symbol("blocking_notifier_call_chain_robust");
    kernel.symbol(kernel.version() >= Version{6, 10} ? "execmem_free" : "module_memfree");
  }
}

void Roads::visit(sva::StateVisitor& visitor) {
  visitor.field("followed", is_followed_);
  scopes_.visit(visitor);
}

void Roads::add_present_code() {
  is_followed_ = true;
  const AddressSpace space = os_.address_space();
  std::vector<sva::VirtualRange> of_modules;
  for (const LoadedModule& module : modules_.list(space)) {
    of_modules.insert(of_modules.end(), module.regions.begin(), module.regions.end());
    if (space.read<std::uint32_t>(module.descriptor) != kUnformed) {
      add_module(module);
    }
  }
  const sva::VirtualRange image = os_.image();
  for (std::size_t part = 0; part < kModuleAreaParts.size(); ++part) {
    const sva::Virtual first = kModuleAreaParts.at(part);
    const sva::Virtual end = part == 0 ? kModuleAreaParts[1] : kModuleAreaEnd;
    for (const MappedRun& run : mapped_runs(space, {.first = first, .size = end - first})) {
      const auto holds_run = [&run](sva::VirtualRange other) {
        return other.contains(run.bytes.first) || run.bytes.contains(other.first);
      };
      if (run.rights.executable && !holds_run(image) &&
          std::ranges::none_of(of_modules, holds_run)) {
        add_generated(run.bytes, Maker::kBoot);
      }
    }
  }
  add_start_up_code();
}

bool Roads::is_generating(const sva::MemoryAccess& write) const {
  const auto address = os_.map().address_of(write.bytes.first);
  const Region* region = address ? os_.map().region_at(*address) : nullptr;
  if (region == nullptr || region->origin != sva::CodeOrigin::kGenerated ||
      write.road != sva::Road::kInstruction) {
    return false;
  }
  const cpu::Registers registers = hardware_.registers(write.requester);
  return registers.privilege_level == 0 && !registers.in_vmx_guest &&
         std::ranges::any_of(scopes_.around(sva::Virtual(registers.general[cpu::kRsp])),
                             [region](std::uint64_t maker) {
                               return maker == region->maker ||
                                      Maker{region->maker} == Maker::kBoot;
                             });
}

void Roads::observe(std::string_view function, void (Roads::*method)(const sva::Instruction&)) {
  if (const auto entry = os_.symbol(function)) {
    hooks_.observe({.address = entry, .privilege = sva::Privilege::kKernel},
                   [this, method](const sva::Instruction& call) { (this->*method)(call); });
  }
}

bool Roads::is_called_by_loader(const sva::Instruction& entry) const {
  const auto caller = os_.kernel().symbols().around(return_address_at(hardware_, entry));
  return caller && (without_suffix(caller->name) == "load_module" ||
                    without_suffix(caller->name) == "prepare_coming_module");
}

void Roads::on_module_coming(const sva::Instruction& entry) {
  if (is_followed_ && sva::Virtual(entry.argument(0)) == notifiers_ &&
      entry.argument(1) == kComing && is_called_by_loader(entry)) {
    add_module(modules_.describe(os_.address_space(), sva::Virtual(entry.argument(3))));
  }
}

// Guarding more takes no trust.
void Roads::on_notification(const sva::Instruction& entry) {
  if (sva::Virtual(entry.argument(0)) == notifiers_ && entry.argument(1) == kLive) {
    for (const sva::VirtualRange allocation :
         modules_.describe(os_.address_space(), sva::Virtual(entry.argument(2))).regions) {
      os_.map().guard(allocation.first);
    }
  }
}

void Roads::on_made_executable(const sva::Instruction& entry) {
  const auto makers = scopes_.around(sva::Virtual(entry.registers[sva::kRsp]));
  const sva::Virtual first(entry.argument(0));
  if (is_followed_ && !makers.empty() && first >= kModuleAreaParts[0]) {
    const auto pages = static_cast<std::uint32_t>(entry.argument(1));
    add_generated({.first = first, .size = pages * sva::kPageSize}, static_cast<Maker>(makers[0]));
  }
}

void Roads::on_free(const sva::Instruction& entry) {
  os_.map().release(sva::Virtual(entry.argument(0)));
}

void Roads::add_module(const LoadedModule& module) {
  const AddressSpace space = os_.address_space();
  const auto table = modules_.symbols_of(space, module.descriptor);
  const bool is_live = space.read<std::uint32_t>(module.descriptor) == kLive;
  for (Region& region : module_regions_.describe(
           space, module, table ? table->read_all(space) : std::vector<Symbol>())) {
    region.is_guarded = region.is_guarded || (is_live && region.type != sva::FrameType::kCode);
    os_.map().add(std::move(region), space);
  }
}

void Roads::add_generated(sva::VirtualRange bytes, Maker maker) {
  Region region = {{.bytes = bytes,
                    .origin = sva::CodeOrigin::kGenerated,
                    .name = std::string(kMakerNames.at(static_cast<std::size_t>(maker)))}};
  region.maker = static_cast<std::uint32_t>(maker);
  region.allocation = bytes.first;
  os_.map().add(std::move(region), os_.address_space());
}

// A processor that comes online starts in a copy of the real-mode code, below 1 MiB.
void Roads::add_start_up_code() {
  struct Header {
    std::uint32_t code_start, code_end;  // physical
  };
  const auto pointer = os_.symbol("real_mode_header");
  const auto address = pointer ? os_.read<sva::Virtual>(*pointer) : std::nullopt;
  const auto header = address ? os_.read<Header>(*address) : std::nullopt;
  const auto physical = address ? os_.translate(*address) : std::nullopt;
  if (header && physical) {
    os_.map().add({{.bytes = {.first = *address + (header->code_start - physical->value()),
                              .size = header->code_end - header->code_start},
                    .origin = sva::CodeOrigin::kImage,
                    .name = "start-up"}},
                  os_.address_space());
  }
}

}  // namespace monitors::linux_guest
