// The VT-d unit, with the edu card behind it and a test in the driver's place.
#include <gtest/gtest.h>

#include <map>
#include <random>

#include "tests/emulator/devices/edu_board.h"

namespace emulator {
namespace {

using u64 = std::uint64_t;

enum Register : std::uint16_t {
  kCommand = 0x18,
  kStatus = 0x1c,
  kRootTable = 0x20,
  kContextCommand = 0x28,
  kFaultStatus = 0x34,
  kFaultControl = 0x38,
  kQueueHead = 0x80,
  kQueueTail = 0x88,
  kQueueAddress = 0x90,
  kCompletionStatus = 0x9c,
  kCompletionControl = 0xa0,
  kInterruptTable = 0xb8,
  kPages = 0x200,
  kIotlbCommand = 0x208,
  kRecords = 0x220,
};
constexpr std::uint32_t kTranslate = 1U << 31;
constexpr std::uint32_t kSetRoot = 1U << 30;
constexpr std::uint32_t kQueue = 1U << 26;
constexpr std::uint32_t kRemap = 1U << 25;
constexpr std::uint32_t kSetInterrupts = 1U << 24;
constexpr std::uint32_t kCompatible = 1U << 23;

constexpr u64 kRoot = 0x80000;
constexpr u64 kContexts = 0x81000;
constexpr u64 kContext = kContexts + (u64{EduBoard::kSlot} * 8 * 16);
constexpr u64 kDescriptors = 0x82000;
constexpr u64 kInterrupts = 0x83000;
constexpr u64 kTop = 0x84000;
constexpr u64 kDomain = 5;
constexpr u64 kRead = 1;
constexpr u64 kBoth = 3;
constexpr u64 kLarge = 0x80;
constexpr u64 kAddress = 0x7f'1234'5000;

struct Pc : EduBoard {
  Pc() : EduBoard(true) {
    put(kRoot, kContexts | 1);
    set_context(kTop | 1, 2);
    store(unit(kRootTable), kRoot);
    store(unit(kQueueAddress), kDescriptors);
    command(kSetRoot);
    command(kTranslate);
  }

  static cpu::Physical unit(u64 offset) { return kIommuAddress + offset; }
  void command(std::uint32_t on, std::uint32_t off = 0) {
    store(unit(kCommand), (load(unit(kStatus)) & ~(kSetRoot | kSetInterrupts | off)) | on);
  }
  void set_context(u64 low, u64 width) { put(kContext, std::array{low, kDomain << 8 | width}); }

  // Gives the address of the leaf.
  u64 map(u64 address, u64 entry, unsigned leaf = 1, unsigned levels = 4) {
    u64 table = kTop;
    for (unsigned level = levels;; --level) {
      const u64 place = table + (8 * (address >> (3 + 9 * level) & 511));
      if (level == leaf) {
        put(place, entry);
        return place;
      }
      if (get<u64>(place) == 0) {
        put(place, (next_table += 0x1000) | kBoth);
      }
      table = get<u64>(place) & ~u64{0xfff};
    }
  }

  // Where the card's read of this address arrives.
  std::optional<u64> target_of(u64 address) {
    std::optional<u64> target;
    const auto inspector = board.dma().add_inspector({.allow = [&](const DmaAccess& access) {
      if (access.route != DmaRoute::kIommuTable) {
        target = access.address.value();
        was_stale = board.dma().is_stale(access);
      }
      return true;
    }});
    fetch(address, 1);
    board.dma().remove_inspector(inspector);
    return target;
  }

  // The reason in the oldest record, which it then clears; 0 for none.
  unsigned take_fault() {
    const std::uint32_t status = load(unit(kFaultStatus));
    const cpu::Physical record = unit(kRecords + (16 * (status >> 8 & 0xff)));
    if ((status & 2) == 0) {
      return 0;
    }
    last_record = {load<u64>(record), load<u64>(record + 8)};
    store(record + 12, 1U << 31);
    return last_record[1] >> 32 & 0xff;
  }

  void submit(u64 low, u64 high = 0) {
    command(kQueue);
    const u64 tail = load<u64>(unit(kQueueTail));
    put(kDescriptors + tail, std::array{low, high});
    store(unit(kQueueTail), (tail + 16) % 0x1000);
  }

  void enable_event(u64 control, std::uint32_t vector) {
    store(unit(control + 4), vector);
    store(unit(control + 8), 0xfee00000U);
    store(unit(control), 0U);
  }

  void remap_interrupts(u64 flags = 0) {
    store(unit(kInterruptTable), kInterrupts | 3 | flags);  // of 16 entries
    command(kSetInterrupts);
    command(kRemap);
  }
  void set_interrupt_entry(u64 index, u64 low, u64 high = 0) {
    put(kInterrupts + (16 * index), std::array{low, high});
  }
  // The vector that arrives; 0 for none.
  unsigned signal(u64 address, std::uint16_t data = 0) {
    messages.clear();
    enable_msi(address, data);
    raise();
    return messages.empty() ? 0 : messages[0].vector;
  }
  static u64 handle(u64 index) { return 0xfee00010 | index << 5; }

  u64 next_table = kTop;
  bool was_stale = false;
  std::array<u64, 2> last_record = {};
};

struct VtdTest : testing::Test, Pc {};

TEST_F(VtdTest, TranslatesOnlyWhileItIsOn) {
  map(kAddress, 0x3000 | kBoth);
  EXPECT_EQ(target_of(kAddress + 0x123), 0x3123U);
  EXPECT_EQ(target_of(0x3000), std::nullopt);
  command(0, kTranslate);
  EXPECT_EQ(target_of(0x3000), 0x3000U);
}

TEST_F(VtdTest, TranslatesEachPageOfATransfer) {
  map(kAddress, 0x5000 | kBoth);
  map(kAddress + 0x1000, 0x2000 | kBoth);
  put(0x5ffc, 0x11111111);
  put(0x2000, 0x22222222);
  EXPECT_TRUE(fetch(kAddress + 0xffc));
  EXPECT_TRUE(deposit(kAddress));
  EXPECT_EQ(get<u64>(0x5000), 0x22222222'11111111U);
}

TEST_F(VtdTest, HasLargePagesAndThreeLevels) {
  set_context(kTop | 1, 1);
  map(0x4000'0000, kLarge | kBoth, 3, 3);
  map(0x20'0000, kLarge | kBoth, 2, 3);
  EXPECT_EQ(target_of(0x4001'2345), 0x12345U);
  EXPECT_EQ(target_of(0x25'4321), 0x54321U);
  EXPECT_EQ(target_of(u64{1} << 39), std::nullopt);
  EXPECT_EQ(take_fault(), 4U);
}

TEST_F(VtdTest, PassesADeviceThrough) {
  set_context(2 << 2 | 1, 2);
  EXPECT_EQ(target_of(0x7008), 0x7008U);
}

TEST_F(VtdTest, RecordsWhoFaultedWhereAndInterruptsOnce) {
  map(kAddress, 0x3000 | kRead);
  EXPECT_FALSE(deposit(kAddress + 8));
  EXPECT_TRUE(messages.empty());
  EXPECT_EQ(load(unit(kFaultControl)), 0xc0000000U);
  enable_event(kFaultControl, 0x77);
  EXPECT_FALSE(fetch(0x9000));
  ASSERT_EQ(messages.size(), 1U);
  EXPECT_EQ(messages[0].vector, 0x77);
  EXPECT_EQ(take_fault(), 5U);
  EXPECT_EQ(last_record, (std::array<u64, 2>{kAddress, 0x80000005'00000020}));
  EXPECT_EQ(load<u64>(unit(kRecords + 24)), 0xc0000006'00000020);
}

TEST_F(VtdTest, ItsRecordsOverflow) {
  for (int count = 0; count < 9; ++count) {
    EXPECT_EQ(load(unit(kFaultStatus)) & 1, 0U);
    fetch(0);
  }
  EXPECT_EQ(load(unit(kFaultStatus)), 3U);
  for (u64 record = 0; record < 8; ++record) {
    store(unit(kRecords + (16 * record) + 12), 1U << 31);
  }
  fetch(0);
  EXPECT_EQ(load(unit(kFaultStatus)), 1U);
  store(unit(kFaultStatus), 1U);
  fetch(0);
  EXPECT_EQ(take_fault(), 6U);
}

TEST(VtdFaults, EachBadTableHasItsReason) {
  constexpr u64 kNowhere = 0x4000'0000;
  const std::vector<std::pair<unsigned, void (*)(Pc&)>> cases = {
      {0x1, [](Pc& pc) { pc.put(kRoot, kContexts); }},
      {0x2, [](Pc& pc) { pc.set_context(kTop, 2); }},
      {0x0, [](Pc& pc) { pc.set_context(kTop | 2, 2); }},
      {0x3, [](Pc& pc) { pc.set_context(kTop | 1, 3); }},
      {0x3, [](Pc& pc) { pc.set_context(kTop | 5, 2); }},
      {0x6, [](Pc& pc) { pc.map(kAddress, 0x3002); }},
      {0x6, [](Pc& pc) { pc.put(kTop, pc.get<u64>(kTop) & ~kRead); }},
      {0x7, [](Pc& pc) { pc.map(kAddress, kNowhere | kBoth, 2); }},
      {0x8, [](Pc& pc) { pc.guard(kRoot); }},
      {0x9, [](Pc& pc) { pc.put(kRoot, kNowhere | 1); }},
      {0xa, [](Pc& pc) { pc.put(kRoot, kContexts | 3); }},
      {0xb, [](Pc& pc) { pc.set_context(kTop | 0x11, 2); }},
      {0xc, [](Pc& pc) { pc.map(kAddress, 0x1000 | kLarge | kBoth, 2); }},
      {0xc, [](Pc& pc) { pc.map(kAddress, kLarge | kBoth, 4); }},
      {0xe, [](Pc& pc) { pc.map(kAddress, 0xfee00000 | kBoth); }},
  };
  for (const auto& [reason, spoil] : cases) {
    Pc pc;
    pc.map(kAddress, 0x3000 | kBoth);
    spoil(pc);
    EXPECT_FALSE(pc.fetch(kAddress)) << reason;
    EXPECT_EQ(pc.take_fault(), reason);
  }
}

TEST_F(VtdTest, AStaleEntryServesUntilItsOwnInvalidation) {
  const auto invalidate = [this](u64 granularity, u64 domain, u64 pages) {
    store(unit(kPages), pages);
    store(unit(kIotlbCommand), u64{1} << 63 | granularity << 60 | domain << 32);
    EXPECT_EQ(load<u64>(unit(kIotlbCommand)) >> 57, granularity << 3 | granularity);
  };
  map(kAddress, 0x3000 | kRead);
  EXPECT_EQ(target_of(kAddress), 0x3000U);
  EXPECT_FALSE(was_stale);
  map(kAddress, 0x4000 | kBoth);
  invalidate(2, kDomain + 1, 0);
  invalidate(3, kDomain, kAddress - 0x1000);
  EXPECT_EQ(target_of(kAddress), 0x3000U);
  EXPECT_TRUE(was_stale);
  EXPECT_FALSE(deposit(kAddress));
  invalidate(3, kDomain, (kAddress - 0x1000) | 1);
  EXPECT_EQ(target_of(kAddress), 0x4000U);
}

TEST_F(VtdTest, AStaleContextServesUntilItIsInvalidated) {
  map(kAddress, 0x3000 | kBoth);
  fetch(kAddress);
  set_context(0, 0);
  submit(0x31 | kDomain << 16 | u64{kSlot * 8 + 1} << 32);
  EXPECT_EQ(target_of(kAddress), 0x3000U);
  store(unit(kContextCommand), u64{7} << 61 | u64{3} << 32 | (kSlot * 8 + 1) << 16);
  EXPECT_EQ(load<u64>(unit(kContextCommand)) >> 59, 0xfU);
  EXPECT_EQ(target_of(kAddress), std::nullopt);
}

// Against a model: a page leads where the tables say, or where they did when it was last used, if
// no invalidation has covered it since.
TEST_F(VtdTest, NeverServesWhatWasInvalidated) {
  std::mt19937 random(7);
  std::map<u64, u64> tables;
  std::map<u64, u64> cached;
  unsigned stale_uses = 0;
  for (int round = 0; round < 20'000; ++round) {
    const u64 page = random() % 8 + (random() % 6 * 128);  // which share sets
    if (const unsigned action = random() % 8; action < 2) {
      map(page << 12, tables[page] = random() % 64 << 12 | kBoth);
    } else if (action == 2) {
      const unsigned mask = random() % 4;
      submit(0x32 | kDomain << 16, page << 12 | mask);
      std::erase_if(cached, [&](const auto& each) { return (each.first ^ page) >> mask == 0; });
    } else if (const auto target = target_of(page << 12)) {
      ASSERT_EQ(*target | kBoth, was_stale ? cached[page] : tables[page]) << round;
      cached[page] = *target | kBoth;
      stale_uses += was_stale ? 1 : 0;
    } else {
      ASSERT_EQ(tables[page], 0U) << round;
    }
  }
  EXPECT_GT(stale_uses, 1000U);
}

TEST_F(VtdTest, AWaitWritesItsStatusThroughTheGateAndInterrupts) {
  enable_event(kCompletionControl, 0x66);
  submit(u64{0xabcd} << 32 | 0x35, 0x3000);
  EXPECT_EQ(get<int>(0x3000), 0xabcd);
  EXPECT_EQ(load(unit(kCompletionStatus)), 1U);
  guard(0x4000);
  submit(u64{0xabcd} << 32 | 0x35, 0x4000);
  EXPECT_EQ(get<int>(0x4000), 0);
  EXPECT_EQ(refused,
            Requesters(1, {cpu::Requester::Kind::kDevice, static_cast<unsigned>(kIommuId)}));
  EXPECT_EQ(load(unit(kQueueHead)), 32U);
  EXPECT_EQ(messages.size(), 1U);
}

TEST_F(VtdTest, TheQueueStopsAtABadDescriptorUntilItIsMended) {
  submit(0xf);
  submit(u64{1} << 32 | 0x25, 0x3000);
  EXPECT_EQ(load(unit(kFaultStatus)), 0x10U);
  EXPECT_EQ(load(unit(kQueueHead)), 0U);
  put(kDescriptors, u64{5});
  EXPECT_EQ(get<int>(0x3000), 0);
  store(unit(kFaultStatus), 0x10U);
  EXPECT_EQ(get<int>(0x3000), 1);
  store(unit(kQueueTail), 0x1000U);
  EXPECT_EQ(load(unit(kFaultStatus)), 0x10U);
}

TEST_F(VtdTest, RemapsMessagesThroughItsCache) {
  remap_interrupts();
  set_interrupt_entry(6, u64{2} << 40 | 0x510001, 1 << 18 | kSlot * 8);
  EXPECT_EQ(signal(handle(6)), 0x51U);
  EXPECT_EQ(messages.at(0).destination, 2U);
  set_interrupt_entry(6, 0x520001);
  submit(u64{7} << 32 | 0x14);
  EXPECT_EQ(signal(handle(4) | 8, 2), 0x51U);
  submit(u64{7} << 32 | 1 << 27 | 0x14);
  EXPECT_EQ(signal(handle(6)), 0x52U);
}

TEST_F(VtdTest, BlocksBadInterrupts) {
  remap_interrupts();
  set_interrupt_entry(1, 0x510001, 1 << 18 | (kSlot + 1) * 8);
  set_interrupt_entry(2, 0x518001);
  for (const auto& [address, reason] : std::map<u64, unsigned>{{handle(16), 0x21},
                                                               {handle(0), 0x22},
                                                               {handle(2), 0x24},
                                                               {0xfee00000, 0x25},
                                                               {handle(1), 0x26}}) {
    EXPECT_EQ(signal(address, 0x40), 0U);
    EXPECT_EQ(take_fault(), reason);
  }
  map(kAddress, 0x3000 | kBoth);
  put(0x3000, 0x10000);
  fetch(kAddress);
  deposit(handle(0) | 8, 4);
  EXPECT_EQ(take_fault(), 0x20U);
  guard(kInterrupts);
  EXPECT_EQ(signal(handle(3)), 0U);
  EXPECT_EQ(take_fault(), 0x23U);

  command(kCompatible);
  EXPECT_EQ(signal(0xfee00000, 0x40), 0x40U);
  remap_interrupts(0x800);
  EXPECT_EQ(signal(0xfee00000, 0x40), 0U);
}

TEST_F(VtdTest, RemapsTheIoApicToWideDestinations) {
  remap_interrupts(0x800);
  set_interrupt_entry(9, u64{0x10002} << 32 | 0x610005);
  write_io_apic(0x1b, 9 << 17 | 1 << 16);
  route(5, 5);
  board.io_apic().set_pin(5, true);
  ASSERT_EQ(messages.size(), 1U);
  EXPECT_EQ(messages[0].vector, 0x61);
  EXPECT_EQ(messages[0].destination, 0x10002U);
  EXPECT_TRUE(messages[0].logical_destination);
}

TEST_F(VtdTest, ARefusedCommandChangesNothing) {
  std::vector<TranslationRoot> asked;
  board.dma().add_inspector({.allow_root = [&](TranslationRoot before, TranslationRoot after) {
    EXPECT_EQ(before, cpu::Physical(kRoot));
    asked.push_back(after);
    return false;
  }});
  map(kAddress, 0x3000 | kBoth);
  command(kSetRoot);
  command(0, kTranslate);
  store(unit(kRootTable), u64{0x9000});
  command(kSetRoot);
  EXPECT_EQ(asked, (std::vector<TranslationRoot>{std::nullopt, cpu::Physical(0x9000)}));
  EXPECT_EQ(target_of(kAddress), 0x3000U);
}

// Plays a guest that pokes the registers and damages the tables. Gives a hash of all that it saw.
u64 storm(Pc& pc, unsigned seed) {
  std::mt19937_64 random(seed);
  u64 seen = 0;
  for (int round = 0; round < 5'000; ++round) {
    const u64 value = random() >> random() % 64;
    const cpu::Physical place = Pc::unit(random() % 2 * 0x200 + (random() % 0x30 * 4));
    seen = (seen * 31) + pc.load(place) + pc.target_of(random() % 16 << 12).value_or(1);
    switch (random() % 8) {
      case 0:
        pc.store(place, value);
        break;
      case 1:
        pc.store(place, static_cast<std::uint32_t>(value));
        break;
      case 2:
        pc.store(Pc::unit(kFaultStatus), ~0U);
        pc.submit(value, random() % 2 * value);
        break;
      case 3:
        pc.set_interrupt_entry(random() % 16, value);
        seen += pc.signal(Pc::handle(random() % 16));
        break;
      case 4:
        pc.store(Pc::unit(kRootTable), kRoot);
        pc.command(kSetRoot | kTranslate);
        break;
      default:
        pc.map(random() % 16 << 12, value % 0x80000);
    }
  }
  return seen;
}

TEST_F(VtdTest, SurvivesAStormAndCarriesOnAlikeAfterALoad) {
  storm(*this, 1);
  Pc restored;
  restored.sections().load(sections().save());
  restored.next_table = next_table;
  EXPECT_EQ(storm(restored, 2), storm(*this, 2));
  EXPECT_EQ(restored.sections().digest(), sections().digest());
}

}  // namespace
}  // namespace emulator
