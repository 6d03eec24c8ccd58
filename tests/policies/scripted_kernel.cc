#include "tests/policies/scripted_kernel.h"

#include <bpf/btf.h>
#include <elf.h>

#include <algorithm>
#include <array>
#include <utility>

#include "emulator/bytes.h"
#include "monitors/freebsd-guest/control_flow.h"
#include "monitors/linux-guest/control_flow.h"
#include "policies/registry.h"

namespace policies {
namespace {

using monitors::Os;
using sva::Virtual;

constexpr Virtual kImage(0xffff'ffff'8100'0000);
constexpr std::uint64_t kCodeSize = sva::kPageSize;
constexpr std::uint64_t kVariableSize = 0x100;
constexpr std::uint64_t kImageSize = 4 * sva::kPageSize;
constexpr Virtual kModuleSymbols = ScriptedKernel::kModule + sva::kPageSize;
constexpr std::uint64_t kCallSize = 5;

// clang-format off
constexpr auto kFunctions = std::to_array<std::string_view>({
    "main", "__pfx_f", "f", "g", "f.cold", "handler",
    "__x86_indirect_thunk_rax", "__x86_indirect_thunk_r15", "__x86_indirect_its_thunk_rax",
    "its_return_thunk", "__switch_to_asm", "ret_from_fork", "do_task_dead", "return_to_handler",
    "ftrace_regs_caller", "bpf_throw", "bpf_arch_text_copy", "bpf_arch_text_invalidate",
    "arch_prepare_bpf_trampoline", "__copy_instruction",
    "__entry_text_start", "asm_exc_general_protection", "error_entry", "repeat_nmi",
    "native_irq_return_iret", "__entry_text_end",
    "cpu_switch", "cpu_throw", "fork_trampoline", "copyin_smap_erms", "copyin_nofault", "copy_fault",
    "doreti_iret", "doreti_iret_fault", "setjmp", "longjmp", "Xpage", "calltrap", "futex_addl_smap",
    "futex_fault", "vmx_call_isr", "vmx_enter_guest", "dtrace_invop_start", "dtrace_load64"});
constexpr auto kVariables = std::to_array<std::string_view>({
    "__start___ex_table", "__stop___ex_table", "__start___bug_table", "__stop___bug_table",
    "init_task", "allproc", "proc_off_p_list", "proc_off_p_threads", "thread_off_td_plist",
    "thread_off_td_pcb", "buffer", "idt_table", "idt0"});
// clang-format on

std::vector<std::byte> make_types() {
  const std::unique_ptr<btf, void (*)(btf*)> owner(btf__new_empty(), btf__free);
  btf* types = owner.get();
  const int word = btf__add_int(types, "long", 8, 0);
  const auto add = [&](const char* name, std::uint32_t size, int type,
                       std::initializer_list<const char*> members) {
    const int id = btf__add_struct(types, name, size);
    std::uint32_t bit = 0;
    for (const char* member : members) {
      btf__add_field(types, member, type, std::exchange(bit, bit + 64), 0);
    }
    return id;
  };
  add("exception_table_entry", 16, word, {});
  add("bug_entry", 16, word, {"place", "flags"});
  add("signal_struct", 8, word, {"thread_head"});
  add("task_struct", 40, add("thread_struct", 8, word, {"sp"}),
      {"tasks", "thread_node", "signal", "stack", "thread"});
  std::uint32_t size = 0;
  const auto* raw = static_cast<const std::byte*>(btf__raw_data(types, &size));
  return {raw, raw + size};
}

monitors::KernelFacts make_facts(Os os) {
  std::vector<monitors::Symbol> symbols;
  for (const std::string_view name : kFunctions) {
    symbols.push_back({.name = std::string(name),
                       .address = kImage + (symbols.size() * ScriptedKernel::kFunctionSize),
                       .is_code = true});
  }
  Virtual next = kImage + kCodeSize;
  for (const std::string_view name : kVariables) {
    symbols.push_back({.name = std::string(name), .address = next});
    next = next + kVariableSize;
  }
  return {.os = os, .symbols = monitors::SymbolTable(symbols), .btf = make_types()};
}

template <typename Flow>
class ScriptedOs final : public monitors::GuestOs {
 public:
  ScriptedOs(monitors::Hardware& hardware, const monitors::Kernel& kernel)
      : GuestOs(hardware, kernel), flow_(hardware, *this) {}

  const sva::ControlFlow& control_flow() const override { return flow_; }
  bool has_booted() const override { return true; }
  sva::VirtualRange image() const override { return {.first = kImage, .size = kImageSize}; }
  sva::SystemCallTable find_system_calls() const override { return {}; }
  bool is_kernel_patching(const sva::MemoryAccess& /*write*/) const override { return false; }
  std::optional<sva::Process> process_on(cpu::CpuIndex /*cpu*/) const override { return {}; }
  std::vector<monitors::LoadedModule> loaded_modules() const override {
    return {{{.name = "driver", .regions = {{.first = ScriptedKernel::kModule, .size = kCodeSize}}},
             kModuleSymbols}};
  }
  std::optional<monitors::ElfSymbols> symbols_of(
      const monitors::LoadedModule& /*module*/) const override {
    return {{.entries = kModuleSymbols, .count = 2, .strings = kModuleSymbols + kVariableSize}};
  }

 private:
  std::optional<sva::Physical> kernel_root() const override { return std::nullopt; }
  void visit_own(sva::StateVisitor& visitor) override { flow_.visit(visitor); }

  Flow flow_;
};

struct Archive final : sva::StateVisitor {
  bool loading() const override { return rest.has_value(); }
  void bytes(std::string_view /*name*/, std::span<std::byte> data) override {
    if (!rest) {
      emulator::append(saved, data);
      return;
    }
    std::ranges::copy(rest->first(data.size()), data.begin());
    rest = rest->subspan(data.size());
  }

  emulator::Bytes saved;
  std::optional<std::span<const std::byte>> rest;
};

cpu::InterruptTransfer::Place place(Virtual code, Virtual stack, bool user = false) {
  return {.code = cpu::Virtual(code.value()), .stack = cpu::Virtual(stack.value()), .user = user};
}

}  // namespace

ScriptedKernel::ScriptedKernel(Os os)
    : kernel_(std::make_unique<monitors::Kernel>(make_facts(os), files_, hardware)) {
  const sva::Physical root = hardware.new_table();
  sva::Physical frame(0x40'0000);
  for (const sva::VirtualRange mapped :
       {sva::VirtualRange{.first = kImage, .size = kImageSize},
        {.first = kModule, .size = 2 * sva::kPageSize},
        {.first = kGenerated, .size = sva::kPageSize},
        {.first = kStack - sva::kPageSize, .size = sva::kPageSize},
        {.first = kOtherStack - sva::kPageSize, .size = sva::kPageSize}}) {
    for (std::uint64_t offset = 0; offset < mapped.size; offset += sva::kPageSize) {
      hardware.map(root, mapped.first + offset, std::exchange(frame, frame + sva::kPageSize));
    }
  }
  for (cpu::Registers& cpu : hardware.cpus) {
    cpu.cr3 = root.value();
  }
  if (os == Os::kLinux) {
    os_ = std::make_unique<ScriptedOs<monitors::linux_guest::ControlFlow>>(hardware, *kernel_);
  } else {
    os_ = std::make_unique<ScriptedOs<monitors::freebsd_guest::ControlFlow>>(hardware, *kernel_);
  }
}

ScriptedKernel::~ScriptedKernel() = default;

Virtual ScriptedKernel::at(std::string_view name, std::uint64_t offset) const {
  return kernel_->symbol(name) + offset;
}

void ScriptedKernel::boot() {
  os_->map().add(
      {{.bytes = {.first = kImage, .size = kCodeSize}, .origin = sva::CodeOrigin::kImage}},
      os_->address_space());
  monitors::Region generated = {{.bytes = {.first = kGenerated, .size = sva::kPageSize},
                                 .origin = sva::CodeOrigin::kGenerated}};
  generated.allocation = kGenerated;
  os_->map().add(std::move(generated), os_->address_space());
  arm();
}

void ScriptedKernel::arm() {
  hardware.cpu().general[cpu::kRsp] = stack.value();
  const auto note = [this](const sva::Violation& seen) {
    reports.push_back({.rule = std::string(seen.rule),
                       .symbol = os_->name_of(seen.on_behalf_of.value_or(Virtual())),
                       .detail = seen.detail});
    return !audit;
  };
  policy_.emplace(find("cfi").value(), hardware, *os_, protection_,
                  monitors::ArmedPolicy::Recorder{.violation = note, .row = nullptr});
}

void ScriptedKernel::load_module() {
  const auto function = [](std::uint32_t name, Virtual address) {
    return Elf64_Sym{name, STT_FUNC, 0, 1, address.value(), 0};
  };
  poke(kModuleSymbols, std::array{function(1, kModule), function(6, kModule + kFunctionSize)});
  poke(kModuleSymbols + kVariableSize + 1, "work");
  poke(kModuleSymbols + kVariableSize + 6, "vmx_do_interrupt");
  monitors::Region region = {
      {.bytes = {.first = kModule, .size = kCodeSize}, .origin = sva::CodeOrigin::kModule}};
  region.allocation = kModule;
  os_->map().add(std::move(region), os_->address_space());
}

std::vector<std::byte> ScriptedKernel::save() {
  Archive archive;
  os_->visit(archive);
  policy_.value().visit(archive);
  return archive.saved;
}

void ScriptedKernel::load(std::span<const std::byte> saved) {
  Archive archive;
  archive.rest = saved;
  os_->visit(archive);
  policy_.value().visit(archive);
}

bool ScriptedKernel::call(Virtual from, Virtual target) {
  return transfer(cpu::InstructionClass::kCall, from, target, 8);
}

bool ScriptedKernel::call_indirectly(Virtual from, Virtual target) {
  return transfer(cpu::InstructionClass::kIndirectCall, from, target, 8);
}

bool ScriptedKernel::jump_indirectly(Virtual from, Virtual target) {
  return transfer(cpu::InstructionClass::kIndirectJump, from, target, 0);
}

bool ScriptedKernel::ret(Virtual target, Virtual from) {
  return transfer(cpu::InstructionClass::kReturn, from, target, -8);
}

void ScriptedKernel::interrupt(std::uint8_t vector, Virtual interrupted, bool from_user) {
  const Virtual before = std::exchange(stack, stack - 0x30);
  show({.from = place(interrupted, before, from_user),
        .to = place(at("handler"), stack),
        .vector = vector,
        .cpu = hardware.current});
}

bool ScriptedKernel::iret(Virtual target, Virtual new_stack, bool to_user) {
  constexpr std::uint8_t kGeneralProtection = 13;
  const bool allowed = show({.from = place(at("native_irq_return_iret"), stack),
                             .to = place(target, new_stack, to_user),
                             .vector = std::nullopt,
                             .cpu = hardware.current});
  stack = new_stack;
  if (!allowed) {
    interrupt(kGeneralProtection, target, to_user);
  }
  return allowed;
}

void ScriptedKernel::enter(std::string_view function, Virtual first, Virtual second,
                           Virtual third) {
  auto& registers = hardware.cpu().general;
  registers[cpu::kRdi] = first.value();
  registers[cpu::kRsi] = second.value();
  registers[cpu::kRdx] = third.value();
  hardware.execute(at(function));
}

// Every instruction is as long as a direct call.
bool ScriptedKernel::transfer(cpu::InstructionClass kind, Virtual from, Virtual target,
                              std::int64_t pushed) {
  cpu::ProbeEvent event = {};
  event.address = from.value();
  event.next = from.value() + kCallSize;
  event.target = target.value();
  event.registers[cpu::kRax] = hardware.cpu().general[cpu::kRax];
  event.registers[cpu::kRsp] = stack.value();
  event.cpu = hardware.current;
  for (const auto& [id, probe] : hardware.probes) {
    if (probe.filter.instruction_class == kind &&
        probe.function(probe.state, &event) != cpu::Verdict::kAllow) {
      return false;
    }
  }
  stack = stack - static_cast<std::uint64_t>(pushed);
  return true;
}

bool ScriptedKernel::show(const cpu::InterruptTransfer& transfer) {
  return std::ranges::all_of(hardware.interrupt_probes,
                             [&transfer](const auto& probe) { return probe.second(transfer); });
}

}  // namespace policies
