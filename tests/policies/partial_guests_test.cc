// Guests that give mmu a hold for only some of its rules.
#include <gtest/gtest.h>

#include "emulator/bytes.h"
#include "policies/registry.h"
#include "tests/monitors/fake_linux.h"
#include "tests/monitors/kernel_tables.h"

namespace monitors {
namespace {

TEST(LinuxWithoutTypes, StillNamesProcessesAndModules) {
  using enum FakeLinux::Offset;
  FakeLinux guest({.policies = {policies::find("mmu").value()}}, {.without_symbol = "__start_BTF"});
  guest.hardware->poke(FakeLinux::frame(kTask + 12), std::array{1, 1});
  guest.boot();
  guest.load_monitor(guest.save_monitor());
  guest.hardware->poke(FakeLinux::frame(kTask + 16), 99);
  guest.hardware->execute(FakeLinux::kModuleInit + 0x12);
  EXPECT_FALSE(guest.store(FakeLinux::at(kHandler), FakeLinux::frame(kHandler)));

  const Violation& row = guest.sink.rows.at(0);
  EXPECT_EQ(row.symbol, "setup+0x2 [driver]");
  EXPECT_EQ(row.pid, 99);
  EXPECT_EQ(row.process, "insmod");
  const auto unarmed = guest.monitor->finish().policies.at(0).unarmed_rules;
  ASSERT_EQ(unarmed.size(), 1U);
  EXPECT_EQ(unarmed[0].rule, "code-write (for modules)");
}

TEST(XenAdapter, NamesAddressesGuardsCodeAndSaysWhatItCannot) {
  constexpr sva::Virtual kOrigin(0xffff'82d0'4000'0000);
  constexpr sva::Virtual kCode = kOrigin + 0x20'0000;
  constexpr sva::Physical kFrames(0x40'0000);
  auto owned = std::make_unique<FakeHardware>();
  FakeHardware& hardware = *owned;
  const sva::Physical root = hardware.new_table();
  hardware.cpu().cr3 = root.value();
  hardware.map(root, kCode, kFrames, 2);
  hardware.memory().poke(
      cpu::Physical(kFrames.value() + 0x2000),
      make_kallsyms({{"_stext", kCode.value()},
                     {"do_xen_version", kCode.value() + 0x10},
                     {"setup.c#init_done", kCode.value() + 0x20},
                     {"_etext", kCode.value() + 0x1000}},
                    kOrigin.value(), {.absolute_per_cpu = false, .with_base = false}));
  RecordingSink sink;
  Monitor monitor(std::move(owned), {.policies = {policies::find("mmu").value()}}, sink);
  hardware.execute(kCode, cpu::InstructionClass::kMsrWrite, 0xc000'0082, 0);
  hardware.execute(kCode + 0x20);
  hardware.execute(kCode + 0x12);
  hardware.memory().write({}, cpu::Physical(kFrames.value()), emulator::bytes_of(1));

  EXPECT_EQ(sink.rows.at(0).symbol, "do_xen_version+0x2");
  const Summary summary = monitor.finish();
  EXPECT_EQ(summary.kernel, "Xen");
  std::string unarmed;
  for (const UnarmedRule& each : summary.policies.at(0).unarmed_rules) {
    unarmed += each.rule + " ";
  }
  EXPECT_EQ(unarmed,
            "rodata-write syscall-table root-table protection-bit syscall-msr idt user-exposure ");
}

}  // namespace
}  // namespace monitors
