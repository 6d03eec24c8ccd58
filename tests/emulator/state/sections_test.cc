#include "emulator/state/sections.h"

#include <gtest/gtest.h>

#include <algorithm>

#include "emulator/input_error.h"
#include "emulator/memory/ram.h"
#include "emulator/random_stream.h"

namespace emulator {
namespace {

void add_number(Sections& sections, const char* name, Sections::Role role, int& number) {
  sections.add(name, role,
               [&number](cpu::StateVisitor& visitor) { visitor.field("number", number); });
}

TEST(SectionsTest, ExtraSectionsAreOptionalAndStayOutOfTheDigest) {
  int core = 1;
  int extra = 2;
  Sections plain;
  add_number(plain, "core", Sections::Role::kMachine, core);
  Sections observed = plain;
  add_number(observed, "extra", Sections::Role::kExtra, extra);
  EXPECT_EQ(plain.digest(), observed.digest());

  const auto with_extra = observed.save();
  core = extra = 9;
  observed.load(plain.save());
  plain.load(with_extra);
  EXPECT_EQ(std::pair(core, extra), std::pair(1, 9));
  observed.load(with_extra);
  EXPECT_EQ(extra, 2);
}

TEST(SectionsTest, DamagedOrForeignStateChangesNothing) {
  int core = 1;
  int model = 1;
  Sections sections;
  add_number(sections, "core", Sections::Role::kMachine, core);
  add_number(sections, "model", Sections::Role::kIdentity, model);
  const auto saved = sections.save();
  core = 2;
  for (std::size_t i = 0; i < saved.size(); ++i) {
    auto damaged = saved;
    damaged[i] ^= std::byte{1};
    EXPECT_THROW(sections.load(damaged), InputError);
    EXPECT_THROW(sections.load(std::span(saved).first(i)), InputError);
  }
  EXPECT_THROW(sections.load(Sections().save()), InputError);
  model = 2;
  EXPECT_THROW(sections.load(saved), InputError);
  EXPECT_EQ(core, 2);
}

TEST(SectionsTest, RamIsDigestedByItsContentsAlone) {
  Ram ram(std::uint64_t{4} << 30);
  Sections sections;
  sections.add_pages("ram", ram);
  const cpu::Physical low(0x1000);
  const cpu::Physical high(Ram::kHoleEnd + 0x1000);
  const std::string blank = sections.digest();

  *ram.for_writing(low) = std::byte{1};
  const std::string with_low = sections.digest();
  EXPECT_NE(with_low, blank);
  EXPECT_EQ(sections.digest(), with_low);
  *ram.for_writing(low) = std::byte{0};
  EXPECT_EQ(sections.digest(), blank);

  *ram.for_writing(high) = std::byte{1};
  EXPECT_NE(sections.digest(), with_low);
  const auto saved = sections.save();
  EXPECT_LT(saved.size(), 2 * cpu::kPageSize);
  *ram.for_writing(low) = *ram.for_writing(high) = std::byte{2};
  sections.load(saved);
  EXPECT_EQ(*ram.for_reading(low), std::byte{0});
  EXPECT_EQ(*ram.for_reading(high), std::byte{1});
}

std::vector<std::uint8_t> take(RandomStream& stream, std::size_t count) {
  std::vector<std::uint8_t> bytes(count);
  std::ranges::generate(bytes, [&] { return stream.next(); });
  return bytes;
}

TEST(RandomStreamTest, IsTheChaChaKeyStreamOfTheSeed) {
  RandomStream zero(Seed::from_number(0));
  RandomStream one(Seed::from_number(1));
  // ChaCha20's well-known test vectors for these two keys.
  EXPECT_EQ(take(zero, 4), (std::vector<std::uint8_t>{0x76, 0xb8, 0xe0, 0xad}));
  EXPECT_EQ(take(one, 4), (std::vector<std::uint8_t>{0x45, 0x40, 0xf0, 0x5a}));
  EXPECT_NE(take(zero, 4096), take(zero, 4096));
}

TEST(RandomStreamTest, CarriesOnFromASavedPosition) {
  RandomStream stream(Seed::from_host());
  Sections sections;
  sections.add_component("random", stream);
  take(stream, 1500);
  const auto saved = sections.save();
  const auto expected = take(stream, 3000);
  sections.load(saved);
  EXPECT_EQ(take(stream, 3000), expected);
}

TEST(SeedTest, SurvivesItsTextForm) {
  const Seed seed = Seed::from_host();
  EXPECT_NE(seed, Seed::from_host());
  EXPECT_EQ(Seed::from_hex(seed.hex()), seed);
  EXPECT_EQ(Seed::from_number(0x1234).hex(), std::string(60, '0') + "1234");
  EXPECT_THROW(Seed::from_hex("12"), InputError);
  EXPECT_THROW(Seed::from_hex(std::string(63, '0') + "g"), InputError);
}

}  // namespace
}  // namespace emulator
