// Debian's Xen and KVM under the policies, with faults injected. The demos have more.
#include <fmt/core.h>

#include <filesystem>
#include <string>
#include <string_view>

#include "tests/tools/product.h"

namespace tools {
namespace {

class Stock : public ProductTest {
 protected:
  Stock() {
    std::filesystem::create_symlink(
        std::filesystem::read_symlink(folder_ / "vmlinuz").parent_path(), folder_ / "demo");
  }

  void expect_case_passes(const std::string& text) const {
    write("case.toml", text);
    expect_status(0, "sva-emu test case.toml --log sva-emu.db");
  }

  std::string details() const { return sql("SELECT detail FROM violations"); }
};

class Xen : public Stock {
 protected:
  // The machine is that of the demos, whose boot it shares.
  void expect_outcome(std::string_view fault, std::string_view expectations) const {
    expect_case_passes(fmt::format(R"(
      policies = ["mmu", "cfi", "hypervisor"]
      cpus = 2
      memory = "256M"
      inject = [{}]
      guest.kernel = "demo/xen"
      guest.append = "console=com1 dom0=pvh dom0-iommu=none dom0_mem=32M no_timer_check noreboot"
      guest.modules = ["demo/xen-domain"]
      expect = {{ {} }})",
                                   fault.empty() ? "" : fmt::format("'{}'", fault), expectations));
  }

  void expect_denial(std::string_view fault, std::string_view rule, int status) const {
    expect_outcome(
        fault, fmt::format("exit = {}, violations = [{{ rule = '{}', action = 'denied' }}]", status,
                           rule));
  }
};

TEST_F(Xen, IsSilentWithEveryRuleArmedThatCanBe) {
  expect_outcome("", "output = 'domain: done'");
  EXPECT_EQ(sql("SELECT DISTINCT rule FROM unarmed"), "syscall-table");
}

// The invariants are those of section 7.1 of Ombro's paper.
TEST_F(Xen, Invariant1ACallSavesItsReturnAddressOnTheShadowStack) {
  expect_denial("do_xen_version: [rsp] = [rsp] + 2", "return", 3);
  EXPECT_CONTAINS(details(), " instead of hvm_hypercall+0x");
}

TEST_F(Xen, Invariant2AReturnUsesTheSlotThatItsCallWrote) {
  expect_denial("do_xen_version: [rsp - 64] = [rsp]; rsp = rsp - 64", "return", 3);
  EXPECT_CONTAINS(details(), " with the stack at ");
}

TEST_F(Xen, Invariant3NoStoreReachesTheSavedPlaceOfAnInterrupt) {
  expect_denial("common_interrupt: [rsp + 8] = reboot_machine", "interrupt-return", 3);
  EXPECT_CONTAINS(details(), "to reboot_machine+0x0 instead of ");
}

TEST_F(Xen, Invariant4AVmExitCannotMoveTheStack) {
  expect_denial("do_xen_version: vmcs.host_rsp = vmcs.host_rsp - 64", "host-state", 3);
  EXPECT_CONTAINS(details(), "domain 0: a VM exit would set RSP");
}

TEST_F(Xen, KeepsItsCode) {
  expect_denial("do_xen_version: word [do_xen_version] = 0x0b0f", "code-write", 1);
  EXPECT_EQ(sql("SELECT process, pid FROM violations"), "d0v0|0");
}

TEST_F(Xen, KeepsEachCpusStubForSystemCalls) {
  expect_denial("do_xen_version: byte [[per_cpu__stubs + [__per_cpu_offset]]] = 1", "code-write",
                1);
  expect_denial("do_xen_version: byte [[per_cpu__stubs + [__per_cpu_offset + 8]]] = 0xcc",
                "code-write", 1);
}

TEST_F(Xen, LetsOnlyItsEmulatorsWriteTheirStub) {
  expect_denial("do_xen_version: [[per_cpu__stubs + [__per_cpu_offset]] + 64] = 1", "code-write",
                1);
}

TEST_F(Xen, KeepsTheSecondCpusInterruptTable) {
  expect_denial("do_xen_version: word [[idt_tables + 8] + 0x800] = 1", "idt", 1);
}

TEST_F(Xen, TheBenchmarkRunsBothVcpusInSilence) {
  EXPECT_CONTAINS(
      expect_status(0, "sva-emu bench --workload hypervisor --scale 0.02 --repeats 1").out,
      "\nIPI to another ");
}

class Kvm : public Stock {
 protected:
  void expect_outcome(std::string_view keys) const {
    expect_case_passes(fmt::format(R"(
      cpus = 2
      commands = ["load-kvm && kvm-guest"]
      files = {{ "/" = "demo/programs/kvm" }}
      {})",
                                   keys));
  }
};

TEST_F(Kvm, IsSilentWhileAVcpuMovesBetweenCpus) {
  expect_outcome("expect.output = 'the nested guest sent 42000'");
}

TEST_F(Kvm, AChangedHostRipFailsTheEntryAndNamesTheVm) {
  expect_outcome(R"(
    inject = "vmx_vcpu_run#5: vmcs.host_rip = emergency_restart"
    expect = { output = "the entry failed", violations = [{ rule = "host-state" }] })");
  EXPECT_CONTAINS(details(), "the VM of kvm-guest (pid ");
}

TEST_F(Kvm, AGuestGetsNoGhostMemory) {
  expect_outcome(R"(
    protect = ["/bin/kvm-guest"]
    expect.output = "the guest died"
    expect.violations = [{ rule = "guest-mapping", process = "kvm-guest" }, { policy = "ghost" }]
    control.output = "the nested guest sent 42000")");
  EXPECT_CONTAINS(details(), "the guest reaches ghost memory");
}

TEST_F(Stock, AFaultThatDoesNotHappenIsToldOf) {
  replays_at_end_ = false;
  write("keys", "poweroff -f\n");
  const std::string run = "sva-emu --restore booted.snap <keys ";
  const std::string err =
      expect_status(0, run + "--inject 'no_such: rax = 1' --inject 'panic#2: rax = 1'").err;
  EXPECT_CONTAINS(err, "have no function no_such");
  EXPECT_CONTAINS(err, "got there 0 times");
  EXPECT_CONTAINS(expect_status(2, run + "--inject 'schedule: rax = [8]'").err,
                  "cannot be injected: 0x8 is not mapped");
}

TEST_F(Stock, ABadFaultIsRefused) {
  const auto refused = [this](std::string_view fault, std::string_view cause) {
    expect_refusal(fmt::format("sva-emu --kernel vmlinuz --inject '{}'", fault), cause);
  };
  refused("", "needs a function's name");
  refused("f", "needs ':' at its end");
  refused("f#0: rax = 1", "a count from 1");
  refused("f: symbol = 1", "memory such as [symbol] at 'symbol = 1'");
  refused("f: [rsp = 1", "needs ']'");
  refused("f: rax = 0x10000000000000000", "a number of 64 bits");
  refused("f: vmcs.nothing = 1", "there is no field 'vmcs.nothing'");
  refused("f: rax = 1 2", "';' or the end at '2'");
  refused("f: rax = " + std::string(2000, '('), "at most 1024 characters");
}

}  // namespace
}  // namespace tools
