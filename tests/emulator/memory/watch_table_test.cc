#include "emulator/memory/watch_table.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <random>
#include <vector>

namespace emulator {
namespace {

TEST(WatchTable, AgreesWithAPlainTable) {
  constexpr std::size_t kFrames = 9, kWatchers = 4;
  std::array<std::array<unsigned, kWatchers>, kFrames> plain = {};
  const auto merged = [&](std::size_t frame) {
    unsigned bits = 0;
    for (const unsigned own : plain.at(frame)) bits |= own;
    return bits;
  };
  WatchTable table(kFrames);
  std::mt19937 random(1);
  for (int step = 0; step < 2000; ++step) {
    const std::size_t changed = random() % kFrames, watcher = random() % kWatchers;
    if (random() % 20 == 0) {
      table.clear(static_cast<WatcherId>(watcher));
      for (auto& row : plain) row.at(watcher) = 0;
    } else {
      const unsigned before = merged(changed), what = random() % 4;
      plain.at(changed).at(watcher) = what;
      ASSERT_EQ(table.set(changed, {static_cast<WatcherId>(watcher), static_cast<Watch>(what)}),
                (merged(changed) & ~before) != 0);
    }
    for (std::size_t frame = 0; frame < kFrames; ++frame) {
      std::vector<WatchTable::Entry> expected;
      for (std::size_t id = 0; id < kWatchers; ++id) {
        if (const unsigned what = plain.at(frame).at(id); what != 0) {
          expected.push_back({static_cast<WatcherId>(id), static_cast<Watch>(what)});
        }
      }
      ASSERT_TRUE(std::ranges::equal(table.watchers_of(frame), expected));
      ASSERT_EQ(table.merged(frame), static_cast<Watch>(merged(frame)));
    }
  }
}

}  // namespace
}  // namespace emulator
