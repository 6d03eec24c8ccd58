// iommu's rules, against a miniature kernel and a device that does as it is told.
#include <gmock/gmock.h>

#include "emulator/bytes.h"
#include "emulator/devices/vtd/unit.h"
#include "policies/registry.h"
#include "tests/monitors/fake_linux.h"

namespace policies {
namespace {

using monitors::FakeLinux;
using enum FakeLinux::Offset;
using emulator::BusAddress;
using emulator::DmaJob;
using testing::ElementsAre;
using testing::HasSubstr;

constexpr sva::Physical kSpare(0x71'0000);

sva::Physical spare(std::uint64_t page) {
  return kSpare + (page * sva::kPageSize);
}

class Iommu : public testing::Test, public FakeLinux {
 protected:
  explicit Iommu(monitors::MonitorOptions options = {.policies = {find("iommu").value()}})
      : FakeLinux(std::move(options)) {
    boot();
  }

  bool write(sva::Physical target, DmaJob job = {}) {
    ++hardware->steps;
    const std::uint8_t before = hardware->peek<std::uint8_t>(target);
    const std::uint8_t value = before ^ 0x10;
    const bool completed = card.write(job, BusAddress(target.value()), emulator::bytes_of(value));
    EXPECT_EQ(hardware->peek<std::uint8_t>(target), completed ? value : before);
    return completed;
  }
  bool read(sva::Physical target) {
    std::array<std::byte, 8> data;
    return card.read({}, BusAddress(target.value()), data);
  }

  std::vector<std::string> rules() const {
    std::vector<std::string> names;
    for (const monitors::Violation& row : sink.rows) {
      names.push_back(row.rule);
    }
    return names;
  }

  void set_vmcs_field(sva::Physical vmcs, std::uint32_t encoding, std::uint64_t value) {
    const sva::Physical place = vmcs + hardware->vmcs_offset(encoding).value();
    encoding >> 13 == 1 ? hardware->poke(place, value)
                        : hardware->poke(place, static_cast<std::uint32_t>(value));
  }

  emulator::Dma card = hardware->dma().attach(emulator::DeviceId{0x20}, "card 00:04.0");
};

TEST_F(Iommu, DeniesWritesToCodeAndReadOnlyDataButNoReads) {
  EXPECT_TRUE(read(frame(kHandler)));
  EXPECT_TRUE(write(frame(kStack)));
  EXPECT_FALSE(write(frame(kHandler)));
  EXPECT_FALSE(write(frame(kBanner)));
  EXPECT_FALSE(write(kModuleFrames));
  EXPECT_THAT(rules(), ElementsAre("dma-code", "dma-rodata", "dma-code"));
  EXPECT_THAT(sink.rows[0].detail, HasSubstr("the instruction that started it is not known"));
}

TEST_F(Iommu, BlamesTheInstructionThatStartedTheJobEvenAfterALoad) {
  hardware->current = 1;
  hardware->execute(kModuleInit + 0x22);
  const cpu::Steps started = hardware->steps;
  card.begin(DmaJob{1});
  const std::vector<std::byte> saved = save_monitor();
  hardware->current = 0;
  hardware->execute(at(kEntry));
  card.begin(DmaJob{1});
  load_monitor(saved);
  card.begin(DmaJob{2});
  EXPECT_FALSE(write(frame(kHandler + 2), DmaJob{1}));

  const monitors::Violation& row = sink.rows.at(0);
  EXPECT_EQ(row.instruction, started);
  EXPECT_EQ(row.cpu, 1U);
  EXPECT_EQ(row.rip.value(), (kModuleInit + 0x22).value());
  EXPECT_EQ(row.symbol, "setup+0x12 [driver]");
  EXPECT_EQ(row.process, "insmod");
  EXPECT_EQ(row.physical, cpu::Physical(frame(kHandler + 2).value()));
  EXPECT_EQ(row.detail,
            "card 00:04.0 writes 1 byte of kernel code (handler+0x2) at bus address 0x401ff2");
}

TEST_F(Iommu, GuardsPageTablesUntilTheyAreFreed) {
  constexpr sva::Virtual kUserPage(0x40'0000);
  const sva::Physical root = hardware->new_table();
  hardware->poke(root + 0xff8, hardware->peek<std::uint64_t>(frame(kKernelRoot) + 0xff8));
  hardware->map(root, kUserPage, kSpare);
  const sva::Physical below = monitors::root_of(hardware->peek<std::uint64_t>(root));
  const std::uint64_t own = std::exchange(hardware->cpu().cr3, root.value());
  hardware->use(kUserPage, cpu::Access::kRead);
  hardware->cpu().cr3 = own;
  EXPECT_FALSE(write(frame(kKernelRoot) + 8));
  EXPECT_FALSE(write(root + 8));
  EXPECT_FALSE(write(below + 8));
  EXPECT_EQ(rules(), std::vector<std::string>(3, "dma-page-table"));

  hardware->poke(root, std::uint64_t{0x747865742077656f});  // freed, and partly reused
  EXPECT_TRUE(write(root + 8));
  EXPECT_TRUE(write(below + 8));
  hardware->cpu().cr3 = root.value();
  hardware->poke(root + 0xff8, std::uint64_t{0});
  EXPECT_FALSE(write(root + 8));
}

TEST_F(Iommu, GuardsWhatVmxUsesUntilTheVmcsIsCleared) {
  enum Page : std::uint8_t {
    kRegion,
    kVmcs,
    kBitmap,
    kShadow,
    kList,
    kMsrs,
    kEpt,
    kLeaf = kEpt + 3,
    kGuest,
    kUnused
  };
  const sva::Physical vmcs = spare(kVmcs);
  set_vmcs_field(vmcs, 0x4002, 1U << 31 | 1U << 28);
  set_vmcs_field(vmcs, 0x401e, 2 | 1U << 13 | 1U << 14);
  set_vmcs_field(vmcs, 0x2018, 1);
  set_vmcs_field(vmcs, 0x2024, spare(kList).value());
  set_vmcs_field(vmcs, 0x2800, spare(kShadow).value());
  set_vmcs_field(vmcs, 0x2002, spare(kUnused).value());
  set_vmcs_field(vmcs, 0x2004, spare(kBitmap).value());
  set_vmcs_field(vmcs, 0x2008, spare(kMsrs).value());
  set_vmcs_field(vmcs, 0x4010, 1);
  set_vmcs_field(vmcs, 0x201a, spare(kEpt).value() | 0x1e);
  for (unsigned table = kEpt; table <= kLeaf; ++table) {
    hardware->poke(spare(table) + 64, spare(table + 1).value() | 7);
  }
  hardware->vmx[0] = {cpu::Physical(spare(kRegion).value()), cpu::Physical(vmcs.value())};
  EXPECT_FALSE(write(vmcs + 0xf00));
  hardware->execute(at(kEntry), cpu::InstructionClass::kVmEntry);
  set_vmcs_field(vmcs, cpu::kVmcsLaunchState, 1);
  hardware->vmx[0].current_vmcs.reset();

  for (unsigned page = kRegion; page <= kUnused; ++page) {
    EXPECT_EQ(write(spare(page) + 0xf00), page >= kGuest) << page;
  }
  hardware->poke(spare(kEpt), std::uint64_t{0x7478657420656d6f});  // freed, and reused
  EXPECT_TRUE(write(spare(kLeaf)));
  set_vmcs_field(vmcs, cpu::kVmcsLaunchState, 0);
  for (unsigned page = kRegion; page <= kUnused; ++page) {
    EXPECT_EQ(write(spare(page) + 0xf00), page != kRegion) << page;
  }
  EXPECT_EQ(rules(), std::vector<std::string>(kGuest, "dma-vmx"));
}

class IommuWithVtd : public Iommu {
 protected:
  static constexpr std::uint32_t kTranslate = 1U << 31;
  static constexpr std::uint32_t kSetRoot = 1U << 30;

  // Gives the status.
  std::uint32_t command(std::uint32_t bits, sva::Physical root) {
    unit.write_memory(0x20, emulator::bytes_of(root));
    unit.write_memory(0x18, emulator::bytes_of(bits));
    unit.read_memory(0x1c, std::as_writable_bytes(std::span(&bits, 1)));
    return bits;
  }

  emulator::vtd::Unit unit{hardware->dma()};
};

TEST_F(IommuWithVtd, TranslationComesOnAndThenStaysAsItIs) {
  command(kSetRoot, spare(1));
  command(kSetRoot, spare(0));
  command(kTranslate, spare(0));
  command(kTranslate | kSetRoot, spare(0));
  EXPECT_TRUE(sink.rows.empty());
  command(kTranslate | kSetRoot, spare(1));
  EXPECT_NE(command(0, spare(0)) & kTranslate, 0U);
  EXPECT_THAT(rules(), ElementsAre("table-redirect", "translation-off"));
}

TEST_F(IommuWithVtd, NoMappingLeadsToCode) {
  hardware->poke(spare(0), spare(1).value() | 1);
  hardware->poke(spare(1) + 0x200, std::array{spare(2).value() | 1, std::uint64_t{1}});
  hardware->poke(spare(2) + 8, std::uint64_t{0x83});
  command(kSetRoot | kTranslate, spare(0));
  const BusAddress alias(0x4000'0000 + frame(kHandler).value());
  EXPECT_FALSE(card.write({}, alias, emulator::text_bytes("x")));
  hardware->poke(spare(2) + 8, std::uint64_t{0});
  EXPECT_FALSE(card.write({}, alias + 0x1000, emulator::text_bytes("x")));
  ASSERT_THAT(rules(), ElementsAre("dma-code", "dma-code"));
  EXPECT_THAT(sink.rows[0].detail, HasSubstr("0x40401ff0, through a mapping in the IOMMU"));
  EXPECT_THAT(sink.rows[1].detail, HasSubstr("through a stale entry"));
}

TEST_F(IommuWithVtd, TheUnitsOwnWritesAreVetted) {
  hardware->poke(spare(0), std::array<std::uint64_t, 2>{0x25, frame(kHandler).value()});
  unit.write_memory(0x90, emulator::bytes_of(spare(0)));
  command(1U << 26, spare(0));
  hardware->execute(at(kHandler));
  unit.write_memory(0x88, emulator::bytes_of(16));
  ASSERT_THAT(rules(), ElementsAre("dma-code"));
  EXPECT_THAT(sink.rows[0].detail, HasSubstr("the IOMMU writes 4 bytes of kernel code"));
  EXPECT_EQ(sink.rows[0].symbol, "handler+0x0");
}

class IommuWithException : public Iommu {
 protected:
  IommuWithException()
      : Iommu({.policies = {find("iommu").value()},
               .relaxations = {{"iommu",
                                {{.rule = "dma-code",
                                  .kind = monitors::Relaxation::Kind::kException,
                                  .symbol = "handler"}}}}}) {}
};

TEST_F(IommuWithException, GoesByTheStartingInstructionAndNotTheRunningOne) {
  hardware->execute(at(kHandler));
  card.begin(DmaJob{1});
  hardware->execute(at(kEntry));
  card.begin(DmaJob{2});
  EXPECT_TRUE(write(frame(kHandler), DmaJob{1}));
  hardware->execute(at(kHandler));
  EXPECT_FALSE(write(frame(kHandler), DmaJob{2}));
}

}  // namespace
}  // namespace policies
