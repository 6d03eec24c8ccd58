// The FreeBSD adapter under mmu, on a fixture with the same symbols and structures.
#include <gmock/gmock.h>

#include "monitors/inspection.h"
#include "policies/registry.h"
#include "tests/monitors/kernel_tables.h"
#include "tests/monitors/loaded_kernel.h"

namespace monitors {
namespace {

using testing::HasSubstr;
using testing::IsEmpty;

constexpr sva::Virtual kModule(0xffff'ffff'8200'0000);
constexpr sva::Physical kModuleFrames(0x60'0000);
constexpr std::uint64_t kWritable = 2;
constexpr std::uint64_t kNoExecute = 1ULL << 63;

struct FreeBsd : LoadedKernel {
  explicit FreeBsd(Loading loading = {}, std::vector<std::filesystem::path> symbols = {})
      : LoadedKernel(
            "mini_freebsd",
            {.policies = {policies::find("mmu").value()}, .symbol_files = std::move(symbols)},
            loading) {
    hardware->poke(frame("KPML4phys"), root);
    hardware->poke(frame("idt0"), gates_to(at("Xrsvd")));
    // The module's code, read-only data and data.
    std::uint64_t offset = 0;
    for (const std::uint64_t rights : {0UL, kNoExecute, kNoExecute | kWritable}) {
      hardware->map(root, kModule + offset, kModuleFrames + offset + rights);
      offset += sva::kPageSize;
    }
    cpu::Registers& cpu = hardware->cpu();
    cpu.cr0 |= 1U << 16;
    cpu.gs_base = cpu::Virtual(at("pcpu0").value());
    cpu.interrupt_table = cpu::Virtual(at("idt0").value());
    cpu.general[cpu::kRsp] = at("stack").value();
  }

  static std::array<sva::Gate, 256> gates_to(sva::Virtual handler) {
    std::array<sva::Gate, 256> gates = {};
    gates.fill({static_cast<std::uint16_t>(handler.value()), 0x20, 0x8e00,
                static_cast<std::uint16_t>(handler.value() >> 16),
                static_cast<std::uint32_t>(handler.value() >> 32), 0});
    return gates;
  }

  void boot() {
    set_system_call_entry("Xfast_syscall");
    hardware->execute(at("start_init"));
  }

  void call_for_module(std::string_view function, std::string_view caller) {
    hardware->cpu().general[cpu::kRdi] = at("files").value();
    hardware->poke(frame("stack"), at(caller) + 1);
    hardware->execute(at(function));
    hardware->cpu().general[cpu::kRsp] += 8;
    hardware->execute(at(caller) + 1);
    hardware->cpu().general[cpu::kRsp] -= 8;
  }

  bool runs_module() { return hardware->use(kModule, cpu::Access::kFetch) == cpu::Verdict::kAllow; }
  PolicyStatus status() { return monitor->finish().policies.at(0); }
};

TEST(FreeBsdAdapter, ArmsEveryRuleAtStartInit) {
  FreeBsd guest;
  guest.set_system_call_entry("Xfast_syscall");
  EXPECT_EQ(guest.monitor->finish().kernel, "FreeBSD 15.1-MINI");
  EXPECT_THAT(guest.status().why_not_armed, HasSubstr("before FreeBSD had finished booting"));
  guest.hardware->execute(guest.at("start_init"));
  EXPECT_TRUE(guest.status().armed_at);
  EXPECT_THAT(guest.status().unarmed_rules, IsEmpty());
}

TEST(FreeBsdAdapter, NamesModuleSymbolAndProcessInAViolation) {
  FreeBsd guest;
  guest.boot();
  guest.hardware->execute(kModule + 0x44);
  EXPECT_FALSE(guest.store(guest.frame("sys_getppid"), std::uint16_t{0xc3c3}));
  const Violation& row = guest.sink.rows.at(0);
  EXPECT_EQ(row.symbol, "work+0x4 [driver]");
  EXPECT_EQ(row.process, "kldload");
  EXPECT_EQ(row.pid, 61);
  EXPECT_THAT(row.detail, HasSubstr("to sys_getppid+0x0"));
}

TEST(FreeBsdAdapter, FixesHandlersButNotFreeSlotsOrCounters) {
  FreeBsd guest;
  guest.boot();
  EXPECT_TRUE(guest.store(guest.frame("sysent"), kModule));
  EXPECT_TRUE(guest.store(guest.frame("sysent") + 40, 1));
  EXPECT_FALSE(guest.store(guest.frame("sysent") + 32, kModule));
  EXPECT_EQ(guest.sink.rows.at(0).rule, "syscall-table");
}

TEST(FreeBsdAdapter, AllowsTracepointsBreakpointsAndDriversGates) {
  FreeBsd guest;
  guest.boot();
  const sva::Physical site = guest.frame("site");
  EXPECT_TRUE(guest.store(site, std::uint32_t{0x1e9}) && guest.store(site + 1, std::uint32_t{1}));
  EXPECT_FALSE(guest.store(site + 1, std::uint32_t{2}));
  EXPECT_TRUE(guest.store(site, 0x9090'9090U) && guest.store(site + 1, 0x9090'9090U));

  const sva::Physical entry = guest.frame("sys_getppid");
  const auto original = guest.hardware->peek<std::uint8_t>(entry);
  EXPECT_TRUE(guest.store(entry, std::uint8_t{0xcc}) && guest.store(entry, original));
  EXPECT_FALSE(guest.store(entry + 1, std::uint8_t{0xcc}));

  const auto aim = [&](std::uint64_t vector, std::string_view stub) {
    return guest.store(guest.frame("idt0") + (16 * vector),
                       static_cast<std::uint16_t>(guest.at(stub).value()));
  };
  EXPECT_TRUE(aim(48, "Xapic_isr1"));
  EXPECT_FALSE(aim(48, "sys_getppid"));
  EXPECT_FALSE(aim(14, "Xapic_isr1"));
  EXPECT_FALSE(aim(0x80, "Xapic_isr1"));

  const auto clear_protection = [&](std::string_view function) {
    return guest.hardware->execute(guest.at(function), cpu::InstructionClass::kControlRegisterWrite,
                                   0, 1U << 31);
  };
  EXPECT_EQ(clear_protection("disable_wp"), cpu::Verdict::kAllow);
  EXPECT_EQ(clear_protection("sys_getppid"), cpu::Verdict::kSkip);
}

TEST(FreeBsdAdapter, FollowsAModuleThroughTheLinker) {
  FreeBsd guest;
  guest.boot();
  guest.call_for_module("elf_cpu_unload_file", "vpanic");
  EXPECT_TRUE(guest.runs_module());
  guest.call_for_module("elf_cpu_unload_file", "link_elf_unload_file");
  EXPECT_FALSE(guest.runs_module());
  for (const char* step : {"linker_load_dependencies", "link_elf_protect"}) {
    guest.call_for_module(step, "sys_getppid");
    EXPECT_FALSE(guest.runs_module());
  }

  guest.call_for_module("linker_load_dependencies", "link_elf_load_file");
  EXPECT_TRUE(guest.runs_module());
  EXPECT_TRUE(guest.store(kModuleFrames, 1));
  guest.call_for_module("link_elf_protect", "link_elf_load_file");
  EXPECT_TRUE(guest.runs_module());
  EXPECT_FALSE(guest.store(kModuleFrames, 2));
  EXPECT_FALSE(guest.store(kModuleFrames + 0x1000, 2));
  EXPECT_TRUE(guest.store(kModuleFrames + 0x2000, 2));
}

TEST(FreeBsdAdapter, StopsAtARebootOnlyAfterAPanic) {
  FreeBsd guest;
  guest.boot();
  for (const char* function : {"kern_reboot", "vpanic"}) {
    guest.hardware->execute(guest.at(function));
    EXPECT_FALSE(guest.hardware->stop_reason);
  }
  guest.hardware->execute(guest.at("kern_reboot"));
  EXPECT_EQ(guest.monitor->finish().stop_cause, StopCause::kKernelPanic);
}

TEST(FreeBsdAdapter, NeedsItsFileIfTheLoaderLeftNoSymbols) {
  FreeBsd alone({.with_symbols = false});
  alone.boot();
  EXPECT_THAT(alone.status().why_not_armed, HasSubstr("--symbols"));

  FreeBsd guest({.with_symbols = false},
                {fixture("mini_linux"), fixture("mini_freebsd"), fixture("driver.ko")});
  guest.boot();
  EXPECT_TRUE(guest.status().armed_at);
  EXPECT_THAT(guest.monitor->finish().warnings, testing::ElementsAre(HasSubstr("mini_linux")));
  const Inspection inspection = guest.monitor->inspection();
  EXPECT_THAT(inspection.source_of(guest.at("traced")).value().file, HasSubstr("mini_freebsd.c"));
  EXPECT_THAT(inspection.source_of(kModule + 0x40).value().line, testing::AnyOf(10, 11));
  EXPECT_EQ(inspection.kernel()->field("driver_state", "second").value().offset, 8U);
}

TEST(FreeBsdAdapter, StaysBoundedUnderMutatedStructures) {
  FreeBsd guest;
  guest.boot();
  const auto original = guest.hardware->peek<std::array<std::byte, 224>>(guest.frame("files"));
  std::mt19937_64 random(6);
  unsigned changed = 0;
  for (unsigned round = 0; round < 3000; ++round) {
    auto bytes = original;
    mutate(bytes, random);
    guest.hardware->poke(guest.frame("files"), bytes);
    const std::string name = guest.monitor->inspection().name_of(kModule + 0x40);
    changed += name != "work+0x0 [driver]" ? 1 : 0;
    ASSERT_LT(name.size(), 300U);
    for (const char* step : {"linker_load_dependencies", "link_elf_protect"}) {
      guest.call_for_module(step, "link_elf_load_file");
    }
    guest.call_for_module("elf_cpu_unload_file", "link_elf_unload_file");
  }
  EXPECT_GT(changed, 0U);
  EXPECT_FALSE(guest.store(guest.frame("sys_getppid"), 0));
}

TEST(FreeBsdAdapter, ArmsOrSaysWhyNotUnderMutatedHeadersAndSymbols) {
  std::mt19937_64 random(7);
  unsigned armed = 0;
  constexpr unsigned kRounds = 200;
  for (unsigned round = 0; round < kRounds; ++round) {
    FreeBsd guest;
    const sva::Physical target = round % 2 == 0 ? sva::Physical(0x40'0000) : guest.frame("_end");
    auto bytes = guest.hardware->peek<std::array<std::byte, 1200>>(target);
    mutate(bytes, random);
    guest.hardware->poke(target, bytes);
    guest.boot();
    ASSERT_EQ(guest.status().armed_at.has_value(), guest.status().why_not_armed.empty());
    armed += guest.status().armed_at ? 1 : 0;
  }
  EXPECT_GT(armed, 0U);
  EXPECT_LT(armed, kRounds);
}

}  // namespace
}  // namespace monitors
