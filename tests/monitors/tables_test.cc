// The readers of guest bytes: page tables, kallsyms and BTF.
#include <bpf/btf.h>
#include <gtest/gtest.h>

#include <array>
#include <random>
#include <vector>

#include "monitors/address_space.h"
#include "monitors/linux-guest/kallsyms.h"
#include "monitors/recalled_word.h"
#include "monitors/symbols/btf_types.h"
#include "tests/monitors/fake_hardware.h"
#include "tests/monitors/kernel_tables.h"

namespace monitors {
namespace {

using sva::Physical;
using sva::Virtual;
using enum AddressSpace::Paging;

TEST(AddressSpace, WalksSmallAndLargePages) {
  FakeHardware hardware;
  const Physical root = hardware.new_table();
  constexpr std::uint64_t kLargePat = 0x1000;
  constexpr std::uint64_t kNoExecute = 1ULL << 63;
  hardware.map(root, Virtual(0x7000), Physical(0x3000 | kNoExecute));
  hardware.map(root, Virtual(0xffff'ffff'8120'0000), Physical(0x60'0000 | kLargePat), 2);
  hardware.map(root, Virtual(0xffff'8880'4000'0000), Physical(0x8000'0000), 3);
  hardware.map(root, Virtual(0x80'0000'0000), Physical(0), 4);
  const AddressSpace space(hardware, kFourLevel, root);

  EXPECT_EQ(space.translate(Virtual(0x7abc)), Physical(0x3abc));
  EXPECT_EQ(space.translate(Virtual(0xffff'ffff'8132'0abc)), Physical(0x72'0abc));
  EXPECT_EQ(space.translate(Virtual(0xffff'8880'5234'5678)), Physical(0x9234'5678));
  EXPECT_FALSE(space.translate(Virtual(0x8000))) << "not present";
  EXPECT_FALSE(space.translate(Virtual(0x1'0000'0000'7000))) << "not canonical";
  EXPECT_FALSE(space.translate(Virtual(0x80'0000'0000))) << "no page is that large";
  EXPECT_FALSE(space.read<char>(Virtual(0xffff'8880'4000'0000))) << "mapped, but not RAM";
  EXPECT_FALSE(AddressSpace(hardware, kFourLevel, Physical(1ULL << 40)).translate(Virtual(0)));
}

TEST(AddressSpace, ReadsAFieldAsItsBytesAtEveryAlignment) {
  FakeHardware hardware;
  const Physical root = hardware.new_table();
  hardware.map(root, Virtual(0x7000), Physical(0x3000));
  const AddressSpace space(hardware, kFourLevel, root);
  const std::array<std::uint64_t, 2> words = {0x0807'0605'0403'0201, 0x100f'0e0d'0c0b'0a09};
  hardware.memory().poke(cpu::Physical(0x3ff0), std::as_bytes(std::span(words)));
  const auto expect_at = [&]<typename T>(Virtual address, T bytes) {
    const bool is_mapped = space.read(address, std::as_writable_bytes(std::span(&bytes, 1)));
    EXPECT_EQ(is_mapped, address.value() + sizeof bytes <= 0x8000);
    EXPECT_EQ(space.read<T>(address), is_mapped ? std::optional(bytes) : std::nullopt);
  };
  for (std::uint64_t address = 0x7ff0; address <= 0x8000; ++address) {
    expect_at(Virtual(address), std::uint8_t{});
    expect_at(Virtual(address), std::uint32_t{});
    expect_at(Virtual(address), std::uint64_t{});
  }
}

TEST(AddressSpace, TakesTheModeFromTheRegisters) {
  FakeHardware hardware;
  const Physical root = hardware.new_table();
  const Virtual address(0xff11'0000'0000'5000);
  hardware.map(root, address, Physical(0x9000), 1, 5);
  cpu::Registers registers = hardware.cpu();
  registers.cr3 = root.value() | 0x123 | 1ULL << 63;

  EXPECT_FALSE(AddressSpace(hardware, registers).translate(address));
  registers.cr4 = 1U << 12;
  EXPECT_EQ(AddressSpace(hardware, registers).translate(address), Physical(0x9000));
  registers.efer = 0;
  EXPECT_FALSE(AddressSpace(hardware, registers).translate(address));
  registers.cr0 = 0;
  EXPECT_EQ(AddressSpace(hardware, registers).translate(Virtual(0x123)), Physical(0x123));
}

TEST(AddressSpace, SeesOnlyTheUpperHalfOfTheKernelRoot) {
  FakeHardware hardware;
  const Physical kernel = hardware.new_table();
  hardware.map(kernel, Virtual(0xffff'ffff'8100'0000), Physical(0x1000));
  hardware.map(kernel, Virtual(0x4000), Physical(0x2000));
  const auto space =
      AddressSpace(hardware, kFourLevel, hardware.new_table()).with_kernel_root(kernel);

  EXPECT_EQ(space.translate(Virtual(0xffff'ffff'8100'0000)), Physical(0x1000));
  EXPECT_FALSE(space.translate(Virtual(0x4000)));
}

TEST(RecalledWord, IsAlwaysWhatAWalkGivesAndWalksOnlyAfterAChange) {
  constexpr std::uint64_t kWord = 0xffff'8880'0000'1000;
  constexpr std::size_t kTables = 8;
  constexpr unsigned kRounds = 20'000;
  FakeHardware hardware;
  std::vector<Physical> tables(kTables);
  std::ranges::generate(tables, [&] { return hardware.new_table(); });
  std::mt19937_64 random(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  const auto any_table = [&] { return tables[random() % kTables]; };
  const auto space_of = [&](const cpu::Registers& registers) {
    return AddressSpace(hardware, registers).with_kernel_root(tables[0]);
  };
  RecalledWord word(hardware);
  Virtual address(kWord);
  unsigned found = 0;
  unsigned walks = 0;
  for (unsigned round = 0; round < kRounds; ++round) {
    // The tables lead to one another, and hold the word too.
    const std::uint64_t index = (kWord >> (12 + (9 * (random() % 4)))) % 512;
    const std::uint64_t present = random() % 8 != 0 ? 1 : 0;
    if (random() % 2 == 0) hardware.poke(any_table() + (8 * index), any_table().value() | present);
    if (random() % 16 == 0) hardware.cpu().cr3 = any_table().value();
    if (random() % 16 == 0) address = Virtual(kWord + std::array{0, 0, 8, 8, 0xffc}[random() % 5]);
    if (random() % 64 == 0) hardware.cpu().cr0 = random() % 8 != 0 ? 1U << 31 : 0;
    const auto walked = space_of(hardware.cpu()).read<std::uint64_t>(address);
    ASSERT_EQ(word.read(hardware.cpu(), address,
                        [&](const cpu::Registers& same) {
                          walks += walked ? 1 : 0;
                          return space_of(same);
                        }),
              walked);
    found += walked ? 1 : 0;
  }
  EXPECT_GT(found, kRounds / 4);
  EXPECT_LT(walks, found / 2);
}

TEST(AddressSpace, ReadsAcrossPagesAndStopsTextAtItsEnd) {
  FakeHardware hardware;
  const Physical root = hardware.new_table();
  hardware.map(root, Virtual(0x1000), Physical(0x8000));
  hardware.map(root, Virtual(0x2000), Physical(0x5000));
  hardware.poke(Physical(0x8ffe), std::array{'a', 'b'});
  hardware.poke(Physical(0x5000), "cd");
  hardware.poke(Physical(0x5ffe), "z");
  const AddressSpace space(hardware, kFourLevel, root);

  EXPECT_EQ(space.read<std::uint32_t>(Virtual(0x1ffe)), 0x6463'6261U);
  EXPECT_EQ(space.read_text(Virtual(0x1ffe), 100), "abcd");
  EXPECT_EQ(space.read_text(Virtual(0x1ffe), 3), "abc");
  EXPECT_EQ(space.read_text(Virtual(0x2ffe), 100), "z");
  EXPECT_FALSE(space.read<std::uint32_t>(Virtual(0x2ffe)));
}

constexpr std::uint64_t kBase = 0xffff'ffff'b340'0000;
constexpr linux_guest::Anchor kAnchor = {.name = "entry", .address = Virtual(kBase + 0x80)};

// After a decoy: digits that are no token table.
std::vector<std::byte> image_with(KallsymsFormat format) {
  std::vector<NamedAddress> symbols = {{"_text", kBase},
                                       {"alias_of_text", kBase},
                                       {"entry", kBase + 0x80},
                                       {std::string(300, 'x'), kBase + 0x5000}};
  if (format.absolute_per_cpu) {
    symbols.push_back({"per_cpu", 0x40});
  }
  std::vector<std::byte> image(64);
  for (std::size_t digit = 0; digit < 10; ++digit) {
    image[2 * digit] = static_cast<std::byte>('0' + digit);
  }
  const auto tables = make_kallsyms(symbols, kBase, format);
  image.insert(image.end(), tables.begin(), tables.end());
  return image;
}

constexpr std::array<KallsymsFormat, 4> kFormats = {
    {{},
     {.order_before_tokens = true},
     {.offsets_last = true},
     {.offsets_last = true, .absolute_per_cpu = false}}};

TEST(Kallsyms, ReadsEveryTableOrder) {
  for (const KallsymsFormat format : kFormats) {
    const auto table = linux_guest::find_kallsyms(image_with(format), kAnchor);
    ASSERT_TRUE(table);
    EXPECT_EQ(table->size(), format.absolute_per_cpu ? 605U : 604U);
    EXPECT_EQ(table->find("filler_599"), Virtual(kBase + 0x100 + (4 * 599)));
    EXPECT_EQ(table->find(std::string(300, 'x')), Virtual(kBase + 0x5000));
    EXPECT_EQ(table->find("per_cpu") == Virtual(0x40), format.absolute_per_cpu);
    EXPECT_FALSE(table->find("filler_"));
    EXPECT_EQ(table->name_of(Virtual(kBase + 0x12)), "_text+0x12");
    EXPECT_EQ(table->name_of(Virtual(0)), "");
  }
}

TEST(Kallsyms, RefusesTablesThatMissTheAnchor) {
  EXPECT_FALSE(linux_guest::find_kallsyms(image_with({}), {"entry", kAnchor.address + 0x20'0000}));
}

TEST(Kallsyms, RefusesTruncatedTables) {
  for (const KallsymsFormat format : kFormats) {
    const auto image = image_with(format);
    for (std::size_t size = 0; size < image.size(); size += 61) {
      const std::vector<std::byte> cut(image.data(), image.data() + size);
      EXPECT_FALSE(linux_guest::find_kallsyms(cut, kAnchor)) << size;
    }
  }
}

TEST(Kallsyms, MutatedTablesAreRefusedOrStillAgreeWithTheAnchor) {
  std::mt19937_64 random(1);
  unsigned refused = 0;
  constexpr unsigned kRounds = 1000;
  for (const KallsymsFormat format : kFormats) {
    const auto original = image_with(format);
    for (unsigned round = 0; round < kRounds; ++round) {
      auto image = original;
      mutate(image, random);
      const auto table = linux_guest::find_kallsyms(image, kAnchor);
      refused += table ? 0 : 1;
      ASSERT_TRUE(!table || table->find(kAnchor.name) == kAnchor.address);
    }
  }
  EXPECT_GT(refused, 0U);
  EXPECT_LT(refused, kRounds * kFormats.size());
}

TEST(BtfTypes, AnswersByName) {
  const auto types = parse_btf(make_btf(true));
  ASSERT_TRUE(types);
  EXPECT_EQ(types->size_of("module_memory"), 16U);
  EXPECT_EQ(types->field("task_struct", "comm").value().size, 16U);
  EXPECT_EQ(types->field("task_struct", "se.vruntime").value().offset, 72U);
  EXPECT_EQ(types->field("mm_struct", "pgd").value().offset, 24U);
  EXPECT_EQ(types->enumerator("system_states", "SYSTEM_RUNNING"), 3U);
  for (const char* path : {"in_execve", "tgid.x", "se.", "", "missing"}) {
    EXPECT_FALSE(types->field("task_struct", path)) << path;
  }
  EXPECT_FALSE(types->field("missing", "comm"));
}

TEST(BtfTypes, EndsOnCyclicTypes) {
  const std::unique_ptr<btf, void (*)(btf*)> cyclic(btf__new_empty(), btf__free);
  btf__add_typedef(cyclic.get(), "itself", 1);
  btf__add_struct(cyclic.get(), "nest", 8);
  for (const int type : {1, 2, 2, 2, 99}) {
    btf__add_field(cyclic.get(), nullptr, type, 0, 0);
  }
  btf__add_field(cyclic.get(), "loop", 1, 0, 0);
  std::uint32_t size = 0;
  const auto* raw = static_cast<const std::byte*>(btf__raw_data(cyclic.get(), &size));
  const auto types = parse_btf({raw, size});

  ASSERT_TRUE(types);
  for (const char* path : {"missing", "loop", "loop.x"}) {
    EXPECT_FALSE(types->field("nest", path)) << path;
  }
}

TEST(BtfTypes, SurvivesMutation) {
  std::mt19937_64 random(2);
  const auto original = make_btf(true);
  unsigned parsed = 0;
  unsigned complete = 0;
  for (unsigned round = 0; round < 20'000; ++round) {
    auto bytes = original;
    mutate(bytes, random);
    if (const auto types = parse_btf(bytes)) {
      const std::array answers = {types->field("task_struct", "se.vruntime").has_value(),
                                  types->field("mm_struct", "pgd").has_value(),
                                  types->field("module", "mem").has_value(),
                                  types->enumerator("system_states", "SYSTEM_RUNNING").has_value()};
      ++parsed;
      complete += std::ranges::count(answers, false) == 0 ? 1 : 0;
    }
  }
  EXPECT_GT(complete, 0U);
  EXPECT_GT(parsed, complete) << "some damage must get past libbpf, to reach our own checks";
}

}  // namespace
}  // namespace monitors
