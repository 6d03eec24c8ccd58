// Each rule of the hypervisor policy, against the deeds of miniature.cc on the real processors.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <string>
#include <string_view>

#include "tests/tools/product.h"

namespace tools {
namespace {

struct Deed {
  std::string_view name;
  std::string_view rule = {};  // none for an honest one
  std::string_view detail = {};
};

constexpr auto kDeeds = std::to_array<Deed>({
    {"honest-entry"},
    {"honest-msrs"},
    {"honest-pages"},
    {"honest-migration"},
    {"honest-vmxoff"},
    {"honest-freed-table"},
    {"honest-guest-kernel"},
    {"host-rip", "host-state", "would go to other_handler+0x0"},
    {"host-rsp", "host-state", "set RSP"},
    {"host-cr0", "host-state", "clear CR0.WP"},
    {"host-cr3", "host-state", "set CR3"},
    {"host-cr4", "host-state", "clear CR4.SMEP"},
    {"host-efer", "host-state", "clear EFER.NXE"},
    {"guest-efer", "host-state", "clear EFER.NXE"},
    {"host-gs", "host-state", "GS's base to 0x1000"},
    {"host-idt", "host-state", "IDT's base to 0x1000"},
    {"host-gdt", "host-state", "GDT's base to 0x1000"},
    {"host-tss", "host-state", "TSS's base to 0x1000"},
    {"host-sysenter", "host-state", "SYSENTER_EIP to 0x1000"},
    {"exit-list", "msr-list", "exit would load MSR 0xc0000082 with 0x1000"},
    {"entry-list", "msr-list", "entry would load MSR 0xc0000082 with 0x2000"},
    {"long-list", "msr-list", "more than 4096"},
    {"exit-list-race", "msr-list", "written while the guest runs"},
    {"bitmap", "msr-bitmap", "write MSR 0xc0000082"},
    {"bitmap-real-apic", "msr-bitmap", "write MSR 0x80b"},
    {"bitmap-race", "msr-bitmap", "while the guest runs"},
    {"store", "vmcs-write", "a plain store"},
    {"store-to-earlier", "vmcs-write", "a plain store"},
    {"dma", "vmcs-write", "a device"},
    {"second-load", "vmcs-shared", "CPU 1 loads its VMCS, which is active on CPU 0"},
    {"foreign-clear", "vmcs-shared", "CPU 1 clears"},
    {"vmcs-in-bitmap", "structure-frame", "VMCS lies in the MSR bitmap"},
    {"apic-in-code", "structure-frame", "virtual-APIC page lies in the hypervisor's code"},
    {"apic-in-table", "structure-frame", "virtual-APIC page lies in a page table"},
    {"apic-in-vmcs", "structure-frame", "virtual-APIC page lies in the VMCS"},
    {"descriptor-in-code", "structure-frame", "descriptor lies in the hypervisor's code"},
    {"io-bitmap-in-table", "structure-frame", "second I/O bitmap lies in a page table"},
    {"store-list-in-table", "structure-frame", "exit-store list of MSRs lies in a page table"},
    {"ept-table-in-table", "structure-frame", "an EPT table lies in a page table"},
    {"store-to-code", "guest-mapping", "the hypervisor's code"},
    {"map-code", "guest-mapping", "the hypervisor's code"},
    {"map-constant", "guest-mapping", "read-only data"},
    {"map-table", "guest-mapping", "a page table of the hypervisor at its address"},
    {"map-vmcs", "guest-mapping", "the VMCS of"},
    {"map-vmxon", "guest-mapping", "a VMXON region"},
    {"map-bitmap", "guest-mapping", "the MSR bitmap of"},
    {"map-ept", "guest-mapping", "an EPT table"},
    {"map-emptied-ept", "guest-mapping", "an EPT table"},
    {"walk-table", "guest-mapping", "as a page table"},
    {"stale-vmcs", "guest-mapping", "the VMCS of"},
    {"stale-table", "guest-mapping", "a page table of the hypervisor"},
});

class Miniature : public ProductTest {
 protected:
  Miniature() { replay_options_ = "--engine interp"; }

  // Only this model posts interrupts.
  static std::string doing(std::string_view deed, std::string_view options) {
    return fmt::format(
        "echo {} | sva-emu --kernel kernels/miniature.elf --symbols kernels/miniature.symbols "
        "--cpu skylake --cpus 4 --memory 32M --device edu --seed 1 {}",
        deed, options);
  }
};

TEST_F(Miniature, EveryDeedWorksWithoutThePolicy) {
  const std::string out = expect_status(0, doing("all", "--policy none")).out;
  for (const Deed& deed : kDeeds) {
    EXPECT_CONTAINS(out, fmt::format("\n{} worked\n", deed.name));
  }
  EXPECT_FALSE(contains(out, " failed"));
}

TEST_F(Miniature, AnAuditChangesNothingAndFindsTheSameOnBothEngines) {
  for (const char* options : {"--policy none", "--policy hypervisor --audit --engine interp",
                              "--policy hypervisor --audit --engine jit"}) {
    shell(doing("all", options));
  }
  EXPECT_EQ(sql("SELECT count(*), count(DISTINCT state_digest) FROM runs"), "3|1");
  const auto findings = [this](int run) {
    return sql(fmt::format(
        "SELECT instruction, rule, count, detail FROM violations WHERE run_id = {}", run));
  };
  EXPECT_CONTAINS(findings(2), "guest-mapping");
  EXPECT_EQ(findings(2), findings(3));
}

TEST_F(Miniature, ANestedGuestIsNotTakenForTheHypervisor) {
  expect_status(1, doing("map-code", "--policy hypervisor"));
  EXPECT_EQ(sql("SELECT symbol LIKE 'enter_guest+%' FROM violations"), "1");
  expect_status(0, doing("honest-guest-kernel", "--policy mmu"));
  expect_status(1, doing("store-to-code", "--policy mmu"));
  EXPECT_EQ(sql("SELECT rule, ifnull(symbol, ''), detail LIKE '%by a nested guest at 0x2%' "
                "FROM violations WHERE run_id = 3"),
            "code-write||1");
}

TEST_F(Miniature, AnActiveVmcsStaysGuardedAfterGoingLive) {
  expect_status(1, doing("store-to-earlier", "--policy hypervisor"));
  expect_status(1, "sva-emu replay sva-emu.db --to-violation 1 --live");
  EXPECT_EQ(sql("SELECT rule, action FROM violations WHERE run_id = 2"), "vmcs-write|denied");
}

class OneDeed : public Miniature, public testing::WithParamInterface<Deed> {};

TEST_P(OneDeed, IsJudgedByItsRule) {
  const auto& [name, rule, detail] = GetParam();
  const std::string out =
      expect_status(rule.empty() ? 0 : 1, doing(name, "--policy hypervisor")).out;
  EXPECT_CONTAINS(out, fmt::format("{} {}\nPASS", name, rule.empty() ? "worked" : "failed"));
  EXPECT_EQ(sql("SELECT DISTINCT rule FROM violations"), rule);
  EXPECT_CONTAINS(sql("SELECT detail FROM violations"), detail);
}

INSTANTIATE_TEST_SUITE_P(Miniature, OneDeed, testing::ValuesIn(kDeeds), [](const auto& each) {
  std::string name(each.param.name);
  std::ranges::replace(name, '-', '_');
  return name;
});

}  // namespace
}  // namespace tools
