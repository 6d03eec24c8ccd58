// mmu's rules on mappings and registers.
#include "tests/policies/mmu_fixture.h"

namespace policies {
namespace {

using enum cpu::Verdict;
using cpu::Access;

constexpr sva::Virtual kUserPage(0x40'0000);
constexpr sva::Physical kSpareFrame(0x71'0000);
constexpr std::uint64_t kPaging = 1U << 31;
constexpr std::uint64_t kWriteProtection = 1U << 16;
constexpr std::uint64_t kSmep = 1U << 20;
constexpr std::uint64_t kGlobalPages = 1U << 7;
constexpr std::uint64_t kVmxOn = 1U << 13;
constexpr std::uint32_t kLstar = 0xc000'0082;
constexpr std::uint32_t kEfer = 0xc000'0080;

class MmuMappings : public Mmu {
 protected:
  explicit MmuMappings(bool audit = false) : Mmu(audit) {
    hardware->cpu().cr0 |= kWriteProtection;
    hardware->cpu().cr4 = kSmep | kGlobalPages;
    hardware->msrs = {{kLstar, at(kEntry).value()}, {kEfer, 0xd01}};
    boot();
  }

  cpu::Verdict run(sva::Virtual address) { return hardware->use(address, Access::kFetch); }

  cpu::Verdict read_as_user(sva::Physical target) {
    hardware->map(root_of_process(), kUserPage, target);
    hardware->cpu().privilege_level = 3;
    const cpu::Verdict verdict = hardware->use(kUserPage, Access::kRead, true);
    hardware->cpu().privilege_level = 0;
    return verdict;
  }

  sva::Physical root_of_process() const { return monitors::root_of(hardware->cpu().cr3); }

  sva::Physical new_root() {
    const sva::Physical root = hardware->new_table();
    hardware->poke(root + 0xff8, hardware->peek<std::uint64_t>(frame(kKernelRoot) + 0xff8));
    return root;
  }

  cpu::Verdict write_control(unsigned number, std::uint64_t value) {
    return hardware->execute(at(0), cpu::InstructionClass::kControlRegisterWrite, number, value);
  }
  cpu::Verdict write_msr(std::uint32_t number, std::uint64_t value) {
    return hardware->execute(at(0), cpu::InstructionClass::kMsrWrite, number, value);
  }
  cpu::Verdict load_interrupt_table(sva::Virtual table) {
    return hardware->execute(at(0), cpu::InstructionClass::kInterruptTableLoad, 0xfff,
                             table.value());
  }
};

TEST_F(MmuMappings, RunsOnlyCodeAndOnlyWhereItWasPut) {
  EXPECT_EQ(run(at(kHandler)), kAllow);
  EXPECT_EQ(run(kModuleCode), kAllow);
  EXPECT_EQ(run(at(kReadOnly)), kFault);
  EXPECT_EQ(run(at(kStack)), kFault);
  EXPECT_EQ(run(kModuleCode + 0x1000), kFault);
  hardware->map(frame(kKernelRoot), kGenerated, frame(0));
  EXPECT_EQ(run(kGenerated), kFault);
  EXPECT_THAT(sink.rows.back().detail, HasSubstr("an alias of _text"));
  EXPECT_THAT(rules(), testing::Each("foreign-code"));

  hardware->map(frame(kKernelRoot), kUserPage, kSpareFrame);
  EXPECT_EQ(hardware->use(kUserPage, Access::kFetch, true), kFault);
  EXPECT_EQ(rules().back(), "user-code");
}

TEST_F(MmuMappings, TakesNewCodeOnlyFromARoad) {
  make_executable();
  EXPECT_EQ(run(kGenerated), kFault);
  generate(kCompileBpf);
  EXPECT_EQ(run(kGenerated), kAllow);

  free(kModuleCode);
  announce_module(kHandler);
  EXPECT_EQ(run(kModuleCode), kFault);
  announce_module(kLoader);
  EXPECT_EQ(run(kModuleCode), kAllow);
}

TEST_F(MmuMappings, AStaleEntryDoesNotRunFreedCode) {
  hardware->rechecked.clear();
  free(kModuleCode);
  EXPECT_THAT(hardware->rechecked, testing::Not(IsEmpty()));
  EXPECT_EQ(hardware->use_cached(kModuleCode, kModuleFrames, Access::kFetch), kFault);
}

TEST_F(MmuMappings, ARemappedPageKeepsItsFrame) {
  for (const std::uint64_t page : {0U, +kReadOnly, +kInterruptTable}) {
    hardware->map(frame(kKernelRoot), at(page), kSpareFrame + page);
    EXPECT_EQ(hardware->use(at(page), page == 0 ? Access::kFetch : Access::kRead), kSkip);
    EXPECT_EQ(hardware->used_frame, frame(page));
  }
  hardware->map(frame(kKernelRoot), at(kStack), kSpareFrame);
  EXPECT_EQ(hardware->use(at(kStack), Access::kRead), kAllow);
  EXPECT_THAT(rules(), ElementsAre("remap", "remap", "remap"));
}

TEST_F(MmuMappings, ArmingFromASnapshotPinsWhatWasThereAtBoot) {
  FakeLinux other({.policies = {find("mmu").value()}});
  other.hardware->map(frame(kKernelRoot), at(kInterruptTable), kSpareFrame);
  other.hardware->cpu().interrupt_table = cpu::Virtual(at(kStack).value());
  other.hardware->poke(frame(kSystemCalls), 0UL);
  other.load_monitor(save_monitor());
  EXPECT_EQ(other.hardware->use(at(kInterruptTable), Access::kRead), kSkip);
  EXPECT_FALSE(other.store(at(kInterruptTable), frame(kInterruptTable)));
  EXPECT_FALSE(other.store(at(kSystemCalls + 8), frame(kSystemCalls + 8)));
  EXPECT_EQ(other.sink.rows.back().rule, "syscall-table");
}

TEST_F(MmuMappings, UserModeReachesNoCodeOrTable) {
  const sva::Physical root = new_root();
  hardware->cpu().cr3 = root.value();
  EXPECT_EQ(read_as_user(kSpareFrame), kAllow);
  EXPECT_EQ(read_as_user(frame(kReadOnly)), kAllow);  // as the vDSO is
  const sva::Physical own_table = monitors::root_of(hardware->peek<std::uint64_t>(root));
  const sva::Physical kernel_table = monitors::root_of(hardware->peek<std::uint64_t>(root + 0xff8));
  for (const sva::Physical target : {frame(0), kModuleFrames, frame(kInterruptTable),
                                     frame(kKernelRoot), root, own_table, kernel_table}) {
    EXPECT_EQ(read_as_user(target), kFault) << std::hex << target.value();
  }
  EXPECT_THAT(rules(), testing::Each("user-exposure"));
}

TEST_F(MmuMappings, AFreedTableIsDataAgain) {
  const sva::Physical first = new_root();
  hardware->cpu().cr3 = first.value();
  read_as_user(kSpareFrame);
  const sva::Physical table = monitors::root_of(hardware->peek<std::uint64_t>(first));
  const sva::Physical lower = monitors::root_of(hardware->peek<std::uint64_t>(table));
  hardware->cpu().cr3 = new_root().value();
  load_monitor(save_monitor());
  EXPECT_EQ(read_as_user(lower), kFault);

  hardware->poke(first, std::uint64_t{0});
  EXPECT_EQ(read_as_user(table), kAllow);
  EXPECT_EQ(read_as_user(lower), kAllow);
  EXPECT_EQ(read_as_user(first), kFault);
  hardware->poke(first + 0xff8, std::uint64_t{0});
  EXPECT_EQ(read_as_user(first), kAllow);
}

TEST_F(MmuMappings, Cr3TakesOnlyARootOfThisKernel) {
  EXPECT_EQ(write_control(3, new_root().value() | 5 | 1ULL << 63), kAllow);
  EXPECT_EQ(write_control(3, frame(kUserRoot).value()), kAllow);
  const sva::Physical forged = hardware->new_table();
  hardware->map(forged, at(0), frame(0));
  for (const std::uint64_t root :
       {forged.value(), kSpareFrame.value(), frame(0).value(), 1UL << 40}) {
    EXPECT_EQ(write_control(3, root), kSkip);
  }
  EXPECT_THAT(rules(), testing::Each("root-table"));
}

TEST_F(MmuMappings, PinsBitsRatherThanRegisters) {
  EXPECT_EQ(write_control(4, kSmep), kAllow);
  EXPECT_EQ(write_control(4, kGlobalPages), kSkip);
  EXPECT_EQ(sink.rows.back().detail, "a write that clears CR4.SMEP");
  EXPECT_EQ(write_control(0, kPaging), kSkip);
  EXPECT_EQ(write_control(0, kWriteProtection), kSkip);
  EXPECT_EQ(write_msr(kEfer, 0x501), kSkip);
  EXPECT_THAT(rules(), testing::Each("protection-bit"));
}

TEST_F(MmuMappings, ACpuThatComesOnlineIsHeldOnceItHasArrived) {
  hardware->current = 1;
  EXPECT_EQ(load_interrupt_table(at(kStack)), kSkip);
  hardware->cpu().cr0 = 0;
  EXPECT_EQ(load_interrupt_table(sva::Virtual(0x1000)), kAllow);
  EXPECT_EQ(write_control(0, 1), kAllow);
  EXPECT_EQ(write_control(4, kGlobalPages), kAllow);
  hardware->cpu().cr0 = kPaging;
  EXPECT_EQ(load_interrupt_table(at(kStack)), kAllow);
  EXPECT_EQ(load_interrupt_table(at(kInterruptTable)), kAllow);
  EXPECT_EQ(load_interrupt_table(at(kStack)), kSkip);
}

TEST_F(MmuMappings, SystemCallsEnterWhereTheyDid) {
  const auto system_call = [this] {
    return hardware->execute(kUserPage, cpu::InstructionClass::kSystemCall);
  };
  EXPECT_EQ(write_msr(kLstar, at(kEntry).value()), kAllow);
  EXPECT_EQ(write_msr(kLstar, at(kHandler).value()), kSkip);
  EXPECT_EQ(sink.rows.back().detail, "LSTAR is set to handler+0x0");
  EXPECT_EQ(system_call(), kAllow);

  hardware->cpu().cr4 |= kVmxOn;
  EXPECT_EQ(write_msr(kLstar, at(kHandler).value()), kAllow);
  EXPECT_EQ(system_call(), kFault);
  EXPECT_EQ(write_msr(kLstar, at(kEntry).value()), kAllow);
  EXPECT_EQ(system_call(), kAllow);
}

class MmuAudit : public MmuMappings {
 protected:
  MmuAudit() : MmuMappings(true) {}
};

// How often a use is shown depends on the engine, and the log must not.
TEST_F(MmuAudit, CountsAUseOnce) {
  for (int i = 0; i < 3; ++i) {
    EXPECT_EQ(run(at(kStack)), kAllow);
    load_monitor(save_monitor());
  }
  EXPECT_EQ(monitor->finish().violations, 1U);
}

TEST_F(MmuAudit, WhatPassedInAnAuditIsDeniedOnceItsSnapshotIsEnforced) {
  EXPECT_EQ(run(at(kStack)), kAllow);
  FakeLinux enforcing({.policies = {find("mmu").value()}});
  enforcing.load_monitor(save_monitor());
  EXPECT_EQ(enforcing.hardware->use(at(kStack), Access::kFetch), kFault);
  EXPECT_EQ(enforcing.sink.rows.at(0).rule, "foreign-code");
}

}  // namespace
}  // namespace policies
