#include "tests/monitors/fake_linux.h"

#include <elf.h>

#include <algorithm>

#include "cpu-model/check.h"
#include "tests/monitors/kernel_tables.h"

namespace monitors {
namespace {

class Saver final : public cpu::StateVisitor {
 public:
  bool loading() const override { return false; }
  void bytes(std::string_view /*name*/, std::span<std::byte> data) override {
    saved.insert(saved.end(), data.begin(), data.end());
  }
  std::vector<std::byte> saved;
};

class Loader final : public cpu::StateVisitor {
 public:
  bool loading() const override { return true; }
  void bytes(std::string_view /*name*/, std::span<std::byte> data) override {
    cpu::check(data.size() <= rest.size(), "loading reads no more than was saved");
    std::ranges::copy(rest.first(data.size()), data.begin());
    rest = rest.subspan(data.size());
  }
  std::span<const std::byte> rest;
};

}  // namespace

FakeLinux::FakeLinux(MonitorOptions monitor_options, const FakeLinuxOptions& options) {
  auto owned = std::make_unique<FakeHardware>();
  hardware = owned.get();
  for (std::uint64_t offset = 0; offset < kEnd; offset += sva::kPageSize) {
    hardware->map(frame(kKernelRoot), at(offset), frame(offset));
  }
  write_tables(options);
  write_structures();
  write_code();
  hardware->map(frame(kUserRoot), at(kEntry).page(), frame(0));
  hardware->map(frame(kKernelRoot), kModuleCode, kModuleFrames);
  hardware->map(frame(kKernelRoot), kModuleCode + 0x1000, kModuleFrames + 0x1000);
  hardware->map(frame(kKernelRoot), kModuleInit, kModuleFrames + 0x2000);
  for (cpu::Registers& cpu : hardware->cpus) {
    cpu.cr3 = frame(kKernelRoot).value();
    cpu.interrupt_table = cpu::Virtual(at(kInterruptTable).value());
    cpu.gs_base = cpu::Virtual(at(kPerCpu).value());
    cpu.general[cpu::kRsp] = at(kStack).value();
  }
  monitor.emplace(std::move(owned), std::move(monitor_options), sink);
}

void FakeLinux::write_tables(const FakeLinuxOptions& options) {
  const std::vector<std::byte> btf = make_btf(options.like_6_12);
  std::vector<NamedAddress> symbols = {options.like_6_12 ? NamedAddress{"pcpu_hot", 0x10}
                                                         : NamedAddress{"current_task", 0x18}};
  for (const auto& [name, offset] :
       std::initializer_list<NamedAddress>{{"_text", 0},
                                           {"entry_SYSCALL_64", kEntry},
                                           {"__text_poke", kTextPoke},
                                           {"handler", kHandler},
                                           {"function", kFunction},
                                           {"__SCT__hook", kTailCall},
                                           {"load_module", kLoader},
                                           {"blocking_notifier_call_chain_robust", kNotifyComing},
                                           {"blocking_notifier_call_chain", kNotify},
                                           {"set_memory_x", kMakeExecutable},
                                           {"module_memfree", kFree},
                                           {"bpf_int_jit_compile", kCompileBpf},
                                           {"arch_prepare_kprobe", kPrepareKprobe},
                                           {"console_flush_on_panic", kPanicFlush},
                                           {"_etext", kCodeEnd},
                                           {"__start_rodata", kReadOnly},
                                           {"__start_BTF", kBtf},
                                           {"__stop_BTF", kBtf + btf.size()},
                                           {"linux_banner", kBanner},
                                           {"sys_call_table", kSystemCalls},
                                           {"__start___jump_table", kSiteTables},
                                           {"__stop___jump_table", kSiteTables + 16},
                                           {"__start_static_call_sites", kSiteTables + 16},
                                           {"__stop_static_call_sites", kSiteTables + 24},
                                           {"__start_mcount_loc", kSiteTables + 24},
                                           {"__stop_mcount_loc", kSiteTables + 32},
                                           {"skl_call_thunk_template", kDepthCounter},
                                           {"skl_call_thunk_tail", kDepthCounter + 9},
                                           {"init_task", kIdleTask},
                                           {"kthreadd_task", kThreadStarterPointer},
                                           {"__end_rodata", kReadOnlyEnd},
                                           {"system_state", kSystemState},
                                           {"modules", kModuleList},
                                           {"module_notify_list", kNotifiers},
                                           {"init_top_pgt", kKernelRoot},
                                           {"_end", kEnd}}) {
    if (name != options.without_symbol) {
      symbols.push_back({name, at(offset).value()});
    }
  }
  const KallsymsFormat format = {.offsets_last = options.like_6_12,
                                 .order_before_tokens = !options.like_6_12};
  hardware->memory().poke(cpu::Physical(frame(kKallsyms).value()),
                          make_kallsyms(symbols, at(0).value(), format));
  hardware->memory().poke(cpu::Physical(frame(kBtf).value()), btf);
}

// The offsets are those of make_btf.
void FakeLinux::write_structures() {
  const auto set = [this](std::uint64_t offset, const auto& value) {
    hardware->poke(frame(offset), value);
  };
  set(kBanner, "Linux version 6.1.7-fake (builder)");
  set(kSystemCalls, std::array{at(kHandler), at(kHandler), at(kTextPoke)});

  set(kIdleTask + 32, "swapper/0");
  set(kThreadStarterPointer, at(kThreadStarter));
  set(kThreadStarter + 12, std::array{2, 2});

  set(kPerCpu + 0x18, at(kTask));
  set(kTask + 16, kPid);
  set(kTask + 32, "insmod");

  set(kModuleList, at(kModule + 8));
  set(kModule + 8, at(kModuleList));
  set(kModule + 24, "driver");
  set(kModule + 96, at(kModuleKallsyms));
  set(kModule + 128, kModuleCode);
  set(kModule + 136, std::array{0x2000, 0x1000});
  set(kModule + 144, kModuleInit);
  set(kModule + 152, std::array{0x1000, 0x1000});
  set(kModuleKallsyms, at(kModuleSymbols));
  set(kModuleKallsyms + 8, 3);
  set(kModuleKallsyms + 16, at(kModuleStrings));
  set(kModuleStrings + 1, "work");
  set(kModuleStrings + 6, "setup");
  const auto symbol = [](std::uint32_t name, sva::Virtual address) {
    return Elf64_Sym{name, STT_FUNC, 0, 1, address.value(), 0};
  };
  set(kModuleSymbols,
      std::array{Elf64_Sym{}, symbol(1, kModuleCode + 0x40), symbol(6, kModuleInit + 0x10)});
}

void FakeLinux::write_code() {
  // NOP; push %rbp; mov %rsp, %rbp; NOP; call to the next; ds incl (%rax); mov $1, %eax; ret
  hardware->poke(frame(kFunction),
                 std::to_array<std::uint8_t>({0x0f, 0x1f, 0x44, 0, 0, 0x55, 0x48, 0x89, 0xe5,
                                              0x66, 0x90, 0xe8, 0, 0, 0,    0,    0x3e, 0xff,
                                              0,    0xb8, 1,    0, 0, 0,    0xc3}));
  hardware->poke(frame(kTailCall), std::to_array<std::uint8_t>({0xc3, 0xcc, 0xcc, 0xcc, 0xcc}));
  // sarq $5, %gs:0x40(%rip)
  hardware->poke(frame(kDepthCounter),
                 std::to_array<std::uint8_t>({0x65, 0x48, 0xc1, 0x3d, 0x40, 0, 0, 0, 5}));
  const auto relative = [this](std::uint32_t member, std::uint32_t target) {
    hardware->poke(frame(member), target - member);
  };
  relative(kSiteTables, kJumpLabel);
  relative(kSiteTables + 4, kJumpTarget);
  relative(kSiteTables + 16, kStaticCall);
  hardware->poke(frame(kSiteTables + 24), at(kTracedCall));
}

void FakeLinux::set_system_call_entry(sva::Virtual entry) {
  hardware->execute(at(0), cpu::InstructionClass::kMsrWrite, 0xc000'0082, entry.value());
}

void FakeLinux::set_system_state(std::uint32_t state) {
  hardware->memory().write({}, cpu::Physical(frame(kSystemState).value()),
                           std::as_bytes(std::span(&state, 1)));
}

void FakeLinux::boot() {
  set_system_call_entry();
  set_system_state(3);
}

void FakeLinux::call(std::uint64_t function, std::initializer_list<std::uint64_t> arguments,
                     std::uint64_t return_to) {
  constexpr std::array kArguments = {cpu::kRdi, cpu::kRsi, cpu::kRdx, cpu::kRcx};
  auto& registers = hardware->cpu().general;
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    registers.at(kArguments.at(i)) = std::data(arguments)[i];
  }
  registers[cpu::kRsp] -= sizeof(sva::Virtual);
  hardware->poke(frame(registers[cpu::kRsp] - at(0).value()), at(return_to));
  hardware->execute(at(function));
}

void FakeLinux::return_to(std::uint64_t offset) {
  hardware->cpu().general[cpu::kRsp] += sizeof(sva::Virtual);
  hardware->execute(at(offset));
}

void FakeLinux::call_text_poke(sva::Virtual target, const std::vector<std::uint8_t>& bytes) {
  hardware->memory().poke(cpu::Physical(frame(kStack).value()), std::as_bytes(std::span(bytes)));
  call(kTextPoke, {0, target.value(), at(kStack).value(), bytes.size()});
  return_to();
}

bool FakeLinux::store_bytes(sva::Physical target, const std::vector<std::uint8_t>& bytes) {
  const std::uint64_t before = monitor->finish().violations;
  for (std::size_t i = 0; i < bytes.size(); ++i) {
    hardware->memory().write({.index = hardware->current}, cpu::Physical((target + i).value()),
                             std::as_bytes(std::span(&bytes[i], 1)));
  }
  std::vector<std::uint8_t> found(bytes.size());
  hardware->read(target, std::as_writable_bytes(std::span(found)));
  return found == bytes && monitor->finish().violations == before;
}

bool FakeLinux::store(const cpu::Requester& who, sva::Physical target, std::size_t size) {
  std::vector<std::byte> wanted(size);
  std::vector<std::byte> found(size);
  hardware->read(target, wanted);
  for (std::byte& byte : wanted) {
    byte = ~byte;
  }
  hardware->memory().write(who, cpu::Physical(target.value()), wanted);
  hardware->read(target, found);
  return found == wanted;
}

bool FakeLinux::store(sva::Virtual through, sva::Physical target, std::size_t size) {
  return store({.index = hardware->current, .address = cpu::Virtual(through.value())}, target,
               size);
}

std::vector<std::byte> FakeLinux::save_monitor() {
  Saver saver;
  monitor->visit(saver);
  return saver.saved;
}

void FakeLinux::load_monitor(std::span<const std::byte> saved) {
  Loader loader;
  loader.rest = saved;
  monitor->visit(loader);
  cpu::check(loader.rest.empty(), "loading reads all that was saved");
}

}  // namespace monitors
