// mmu against a miniature kernel, which can take roads and miss steps that a real one would not.
#include <gtest/gtest.h>

#include "policies/registry.h"
#include "tests/monitors/fake_linux.h"

namespace policies {
namespace {

using monitors::FakeLinux;
using enum FakeLinux::Offset;
using Road = cpu::Requester::Kind;

class Mmu : public testing::Test, public FakeLinux {
 protected:
  Mmu() : FakeLinux({.policies = {find("mmu").value()}}) {}

  bool store_at(std::uint64_t offset) { return store(at(offset), frame(offset)); }
};

TEST_F(Mmu, ProtectsWholeFramesFromTheEndOfBoot) {
  set_system_call_entry();
  EXPECT_TRUE(store_at(kHandler));
  EXPECT_TRUE(store_at(kReadOnly));
  set_system_state(3);
  for (const std::uint64_t offset : {0U, +kCodeEnd, kFreedGap - 1, +kReadOnly, kReadOnlyEnd - 1}) {
    EXPECT_FALSE(store_at(offset)) << offset;
  }
  for (const std::uint64_t offset : {~0UL, 0UL + kFreedGap, kReadOnly - 1UL, 0UL + kReadOnlyEnd}) {
    EXPECT_TRUE(store_at(offset)) << offset;
  }
  EXPECT_EQ(monitor->finish().violations, 5U);
}

TEST_F(Mmu, ClosesEveryRoad) {
  boot();
  for (const Road road :
       {Road::kInstruction, Road::kPageWalk, Road::kCpuStructure, Road::kDevice}) {
    hardware->execute(at(static_cast<unsigned>(road)));
    EXPECT_FALSE(store({.kind = road}, frame(kHandler), 8));
    EXPECT_EQ(sink.rows.back().rule, "code-write");
    EXPECT_FALSE(store({.kind = road}, frame(kReadOnly), 1));
    EXPECT_EQ(sink.rows.back().rule, "rodata-write");
  }
  EXPECT_EQ(sink.rows.size(), 8U);
  EXPECT_EQ(sink.rows.back().detail, "write of ff to __start_rodata+0x0 by a device");
}

TEST_F(Mmu, RecordsWhoWroteWhatWhere) {
  boot();
  hardware->current = 1;
  hardware->execute(kModuleInit + 0x22);
  EXPECT_FALSE(store(sva::Virtual(0x7ff2), frame(kHandler + 2), 2));

  const monitors::Violation& row = sink.rows.at(0);
  EXPECT_EQ(row.instruction, hardware->steps);
  EXPECT_EQ(row.cpu, 1U);
  EXPECT_EQ(row.policy, "mmu");
  EXPECT_EQ(row.rip.value(), (kModuleInit + 0x22).value());
  EXPECT_EQ(row.symbol, "setup+0x12 [driver]");
  EXPECT_EQ(row.pid, kPid);
  EXPECT_EQ(row.process, "insmod");
  EXPECT_EQ(row.address, cpu::Virtual(0x7ff2));
  EXPECT_EQ(row.physical, cpu::Physical(frame(kHandler + 2).value()));
  EXPECT_EQ(row.detail, "write of ff ff to handler+0x2 through an alias");
}

TEST_F(Mmu, LetsAPatchThatBeganDuringBootFinish) {
  set_system_call_entry();
  set_system_state(1);
  load_monitor(save_monitor());
  hardware->current = 1;
  call_text_poke(at(0), 1);
  load_cr3(frame(kPokingRoot));
  hardware->current = 0;
  set_system_state(3);
  EXPECT_FALSE(store(kPokingMapping, frame(0)));
  hardware->current = 1;
  EXPECT_TRUE(store(kPokingMapping, frame(0)));
}

TEST_F(Mmu, KeepsNothingOpenFromAPatchThatEndedDuringBoot) {
  set_system_call_entry();
  set_system_state(1);
  call_text_poke(at(0), 1);
  load_cr3(frame(kPokingRoot));
  load_cr3(frame(kKernelRoot));
  set_system_state(3);
  load_cr3(frame(kPokingRoot));
  EXPECT_FALSE(store(kPokingMapping, frame(0)));
}

// The kernel has been asked to patch five bytes that straddle two pages.
class MmuPatching : public Mmu {
 protected:
  static constexpr std::uint64_t kSite = 0x1ffe;

  MmuPatching() {
    boot();
    call_text_poke(at(kSite), 5);
  }
  void enter() { load_cr3(frame(kPokingRoot)); }
  // A processor's store never crosses a page.
  bool patch(std::uint64_t offset = kSite, std::size_t size = 2) {
    return store(kPokingMapping + (offset - 0x1000), frame(offset), size);
  }
};

TEST_F(MmuPatching, IsAllowedOnlyWhileTheMappingIsLoaded) {
  EXPECT_FALSE(patch());
  enter();
  EXPECT_TRUE(patch());
  enter();  // as on the way back from an NMI
  EXPECT_TRUE(patch(kSite + 4, 1));
  load_cr3(frame(kKernelRoot));
  EXPECT_FALSE(patch());
  enter();
  EXPECT_FALSE(patch()) << "a request is good once";
}

TEST_F(MmuPatching, OpensOnlyTheBytesAskedFor) {
  enter();
  EXPECT_FALSE(patch(kSite - 1, 1));
  EXPECT_FALSE(patch(kSite + 5, 1));
  EXPECT_FALSE(patch(kSite + 4, 2));
  EXPECT_FALSE(store(kPokingMapping + 0xffe, frame(0xffe))) << "the mapping was pointed elsewhere";
}

TEST_F(MmuPatching, OpensNoOtherMappingRoadCpuOrStack) {
  enter();
  EXPECT_FALSE(store_at(kSite));
  const cpu::Virtual mapped(kPokingMapping.value() + 0xffe);
  EXPECT_FALSE(store({.kind = Road::kPageWalk, .address = mapped}, frame(kSite)));
  hardware->cpus[1] = hardware->cpus[0];
  hardware->current = 1;
  EXPECT_FALSE(patch());
  load_cr3(frame(kKernelRoot));
  hardware->current = 0;
  EXPECT_TRUE(patch()) << "another CPU's switch must not end the patching";
  hardware->cpu().general[cpu::kRsp] -= 0x8000;
  EXPECT_FALSE(patch());
}

TEST_F(MmuPatching, FollowsAThreadThatMigratesBeforeItSwitches) {
  hardware->cpus[1] = hardware->cpus[0];
  hardware->cpu().general[cpu::kRsp] -= 0x8000;
  enter();
  EXPECT_FALSE(patch()) << "this is another thread";
  hardware->current = 1;
  enter();
  EXPECT_TRUE(patch());
}

TEST_F(MmuPatching, IsShutInUserModeInAVmxGuestAndUnderAnotherRoot) {
  enter();
  cpu::Registers& cpu = hardware->cpu();
  const cpu::Registers honest = cpu;
  cpu.privilege_level = 3;
  EXPECT_FALSE(patch());
  cpu = honest;
  cpu.in_vmx_guest = true;
  EXPECT_FALSE(patch());
  cpu = honest;
  cpu.cr3 = frame(kKernelRoot).value();
  EXPECT_FALSE(patch());
  cpu = honest;
  EXPECT_TRUE(patch());
}

TEST_F(MmuPatching, IgnoresAForgedRoot) {
  hardware->poke(frame(kMm + 24), at(kKernelRoot));
  call_text_poke(at(kSite), 5);
  load_cr3(frame(kKernelRoot));
  EXPECT_FALSE(patch());
  enter();
  EXPECT_TRUE(patch());
}

TEST_F(MmuPatching, IgnoresAForgedAddress) {
  hardware->poke(frame(kPokingAddress), at(0x1000));
  call_text_poke(at(kSite), 5);
  enter();
  EXPECT_FALSE(store_at(kSite));
  EXPECT_TRUE(patch());
}

TEST_F(MmuPatching, OpensNeitherReadOnlyDataNorHugeRanges) {
  for (const auto& [offset, size] : {std::pair{0UL + kReadOnly, 1UL}, {0, 0x2001}, {0, ~0UL}}) {
    load_cr3(frame(kKernelRoot));
    call_text_poke(at(offset), size);
    enter();
    EXPECT_FALSE(store(kPokingMapping, frame(offset))) << offset << " " << size;
  }
}

TEST_F(MmuPatching, SurvivesASnapshotInTheMiddle) {
  enter();
  load_monitor(save_monitor());
  EXPECT_TRUE(patch());
  load_cr3(frame(kKernelRoot));
  enter();
  EXPECT_FALSE(patch());
}

TEST(Registry, DefaultsExistAndBitcodeIsEmbedded) {
  ASSERT_FALSE(default_names().empty());
  for (const std::string& name : default_names()) {
    EXPECT_TRUE(find(name)) << name;
  }
  EXPECT_FALSE(find("none"));
  ASSERT_GT(probe_bitcode().size(), 4U);
  EXPECT_EQ(std::string_view(reinterpret_cast<const char*>(probe_bitcode().data()), 4),
            "BC\xc0\xde");
}

}  // namespace
}  // namespace policies
