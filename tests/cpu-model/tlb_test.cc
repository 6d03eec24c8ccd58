#include "cpu-model/core/tlb.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <random>
#include <vector>

namespace cpu {
namespace {

constexpr unsigned kSets = 8;

// The same rules, with none of the short cuts.
class PlainTlb {
 public:
  const Translation* find(TlbContext context, Virtual page) const {
    const auto found = std::ranges::find_if(
        held_, [&](const Translation& one) { return one.page == page && serves(one, context); });
    return found == held_.end() ? nullptr : &*found;
  }

  void fill(const Translation& added) {
    const auto in_set = [&](const Translation& one) {
      return one.page.page_number() % kSets == added.page.page_number() % kSets;
    };
    flush([&](const Translation& one) {
      return one.page == added.page && serves(added, one.context);
    });
    if (std::ranges::count_if(held_, in_set) == Tlb::kWays) {
      held_.erase(std::ranges::find_if(held_, in_set));
    }
    held_.push_back(added);
  }

  template <typename Doomed>
  void flush(Doomed doomed) {
    std::erase_if(held_, doomed);
  }

  static bool serves(const Translation& one, TlbContext context) {
    return one.context.vpid == context.vpid && (one.global || one.context.pcid == context.pcid);
  }

 private:
  std::vector<Translation> held_;
};

TEST(Tlb, AgreesWithAPlainListOnRandomHistories) {
  std::mt19937_64 random(7);
  Tlb tlb(kSets, [](const Tlb::Entry&) {});
  PlainTlb plain;
  unsigned hits = 0;
  for (int round = 0; round < 200'000; ++round) {
    const TlbContext context = {static_cast<std::uint16_t>(random() % 3),
                                static_cast<std::uint16_t>(random() % 3)};
    const Virtual page(((random() % 6) << 12) + ((random() % 2) << 21) + ((random() % 2) << 30));
    const Tlb::Entry* entry = tlb.find(context, page);
    const Translation* expected = plain.find(context, page);
    ASSERT_EQ(entry != nullptr, expected != nullptr) << "round " << round;
    const std::uint64_t action = random() % 200;
    if (entry != nullptr) {
      ASSERT_EQ(entry->translation.frame, expected->frame) << "round " << round;
      ++hits;
    }
    const bool globals = action % 2 == 0;
    const Globals which = globals ? Globals::kFlush : Globals::kKeep;
    if (action < 2) {
      tlb.flush(context.side(), which);
      plain.flush([&](const Translation& one) {
        return one.context.side() == context.side() && (globals || !one.global);
      });
    } else if (action < 4) {
      tlb.flush_vpid(context.vpid, which);
      plain.flush([&](const Translation& one) {
        return one.context.vpid == context.vpid && (globals || !one.global);
      });
    } else if (action < 6) {
      tlb.flush_context(context);
      plain.flush([&](const Translation& one) {
        return !one.global && one.context.side() == context.side() &&
               one.context.pcid == context.pcid;
      });
    } else if (action < 24) {
      tlb.flush_page(context, page, which);
      plain.flush([&](const Translation& one) {
        return one.page.value() >> one.size_shift == page.value() >> one.size_shift &&
               PlainTlb::serves(one, context) && (globals || !one.global);
      });
    } else if (entry == nullptr) {
      const Translation added = {.page = page,
                                 .frame = Physical(random()).page(),
                                 .context = context,
                                 .size_shift = static_cast<std::uint8_t>(
                                     random() % 4 != 0 ? 12 : 21 + (9 * (random() % 2))),
                                 .global = random() % 4 == 0};
      tlb.fill(added);
      plain.fill(added);
    }
  }
  EXPECT_GT(hits, 10'000);
}

TEST(Tlb, ReportsAnEntryThatItEvictsSoThatCopiesCanGo) {
  std::vector<Virtual> dropped;
  Tlb tlb(kSets, [&](const Tlb::Entry& entry) { dropped.push_back(entry.translation.page); });
  for (std::uint64_t n = 0; n <= Tlb::kWays; ++n) {
    tlb.fill({.page = Virtual(n * kSets * kPageSize), .frame = {}, .context = {}});
    tlb.find({}, Virtual(0));  // a hit does not save it
  }
  EXPECT_EQ(dropped, std::vector{Virtual(0)});
}

}  // namespace
}  // namespace cpu
