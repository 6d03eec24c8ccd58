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
  for (cpu::Registers& cpu : hardware->cpus) {
    cpu.cr3 = frame(kKernelRoot).value();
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
                                           {"console_flush_on_panic", kPanicFlush},
                                           {"_etext", kCodeEnd},
                                           {"__start_rodata", kReadOnly},
                                           {"__start_BTF", kBtf},
                                           {"__stop_BTF", kBtf + btf.size()},
                                           {"linux_banner", kBanner},
                                           {"sys_call_table", kSystemCalls},
                                           {"init_mm", kInitMm},
                                           {"init_task", kIdleTask},
                                           {"kthreadd_task", kThreadStarterPointer},
                                           {"__end_rodata", kReadOnlyEnd},
                                           {"system_state", kSystemState},
                                           {"modules", kModuleList},
                                           {"poking_addr", kPokingAddress},
                                           {"poking_mm", kPokingMm},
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
  set(kInitMm + 24, at(kKernelRoot));
  set(kIdleTask + 32, "swapper/0");
  set(kThreadStarterPointer, at(kThreadStarter));
  set(kThreadStarter + 12, std::array{2, 2});
  set(kPokingAddress, kPokingMapping);
  set(kPokingMm, at(kMm));
  set(kMm + 24, at(kPokingRoot));
  set(kPerCpu + 0x18, at(kTask));
  set(kTask + 16, kPid);
  set(kTask + 32, "insmod");

  set(kModuleList, at(kModule + 8));
  set(kModule + 8, at(kModuleList));
  set(kModule + 24, "driver");
  set(kModule + 96, at(kModuleKallsyms));
  set(kModule + 128, sva::VirtualRange{.first = kModuleCode, .size = 0x1000});
  set(kModule + 144, sva::VirtualRange{.first = kModuleInit, .size = 0x1000});
  set(kModuleKallsyms, at(kModuleSymbols));
  set(kModuleKallsyms + 8, 3);
  set(kModuleKallsyms + 16, at(kModuleStrings));
  set(kModuleStrings + 1, "work");
  set(kModuleStrings + 6, "setup");
  const auto symbol = [](std::uint32_t name, sva::Virtual address) {
    return Elf64_Sym{name, 0, 0, 1, address.value(), 0};
  };
  set(kModuleSymbols,
      std::array{Elf64_Sym{}, symbol(1, kModuleCode + 0x40), symbol(6, kModuleInit + 0x10)});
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

void FakeLinux::load_cr3(sva::Physical root) {
  const std::uint64_t with_pcid = root.value() | 5;
  hardware->execute(at(0), cpu::InstructionClass::kControlRegisterWrite, 3, with_pcid);
  hardware->cpu().cr3 = with_pcid;
}

void FakeLinux::call_text_poke(sva::Virtual target, std::uint64_t size) {
  auto& registers = hardware->cpu().general;
  registers[cpu::kRsi] = target.value();
  registers[cpu::kRcx] = size;
  hardware->execute(at(kTextPoke));
  registers[cpu::kRsp] -= 0x80;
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
