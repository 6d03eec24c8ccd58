#include "monitors/files/digest_cache.h"

#include <gtest/gtest.h>

#include <array>
#include <functional>
#include <map>
#include <random>
#include <utility>

namespace monitors {
namespace {

// There are more files than the cache has short cuts for.
TEST(DigestCacheProperty, BehavesAsTwoPlainMaps) {
  std::mt19937 random(1);
  DigestCache cache;
  std::map<sva::Virtual, DigestCache::Entry> entries;
  std::map<sva::Virtual, Digest> told;
  int found = 0;
  for (int step = 0; step < 50'000; ++step) {
    const sva::Virtual node(random() % 150 * 640);
    const FileStamp stamp = {.node = node, .size = random() % 2};
    const Digest digest = {.room = {static_cast<std::byte>(random() % 3)}, .size = 1};
    const auto choice = random() % 1000;
    if (choice == 0) {
      cache.clear();
      entries.clear();
      told.clear();
    } else if (choice < 100) {
      cache.on_destruction(node);
      entries.erase(node);
      told.erase(node);
    } else if (choice < 200) {
      cache.on_change(node);
      entries.erase(node);
    } else if (choice < 400) {
      cache.add(entries[node] = {.stamp = stamp, .digest = digest});
    } else if (choice < 600) {
      ASSERT_EQ(cache.is_news(node, digest), std::exchange(told[node], digest) != digest);
    } else if (const DigestCache::Entry* entry = cache.find(stamp)) {
      ASSERT_TRUE(entries.at(node).stamp == stamp && entries.at(node).digest == entry->digest);
      ++found;
    } else {
      ASSERT_FALSE(entries.contains(node) && entries.at(node).stamp == stamp);
    }
  }
  EXPECT_GT(found, 1000);
}

TEST(DigestCache, AFileIsLetPassOnlyWhileItsEntryLasts) {
  const FileStamp stamp = {.node = sva::Virtual(0x1000), .size = 1};
  const std::array<std::function<void(DigestCache&)>, 5> endings = {
      [&](auto& cache) { cache.on_change(stamp.node); },
      [&](auto& cache) { cache.on_destruction(stamp.node); },
      [&](auto& cache) { cache.add({.stamp = stamp, .digest = {}}); },
      [](auto& cache) { cache.let_none_pass(); }, [](auto& cache) { cache.clear(); }};
  for (const auto& end : endings) {
    DigestCache cache;
    cache.let_pass(stamp);
    EXPECT_FALSE(cache.lets_pass(stamp));
    cache.add({.stamp = stamp, .digest = {}});
    cache.let_pass(stamp);
    EXPECT_TRUE(cache.lets_pass(stamp));
    EXPECT_FALSE(cache.lets_pass({.node = stamp.node, .size = 2}));
    end(cache);
    EXPECT_FALSE(cache.lets_pass(stamp));
  }
}

}  // namespace
}  // namespace monitors
