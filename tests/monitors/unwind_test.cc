#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <random>
#include <vector>

#include "monitors/unwind/backtrace.h"

namespace monitors::unwind {
namespace {

using Layout = OrcTable::Layout;
using testing::ElementsAre;

constexpr std::uint64_t kAddresses = 0x8000;
constexpr std::uint64_t kEntries = 0x9000;

// The kernel's numbers, which these tests repeat on purpose.
constexpr unsigned kNone = 0, kPreviousSp = 1, kBp = 4, kSp = 5, kR10 = 6, kSpIndirect = 9;
struct Kinds {
  Layout layout;
  unsigned call, saved_registers, interrupt, end;
};
constexpr Kinds kLinux61 = {Layout::kOriginal, 0, 1, 2, 4};
constexpr Kinds kLinux612 = {Layout::kRenumbered, 2, 3 | 8, 4 | 8, 1};

Frame at(std::uint64_t address) {
  return {sva::Virtual(address), false};
}

Frame returning_to(std::uint64_t address) {
  return {sva::Virtual(address), true};
}

class Unwind : public testing::TestWithParam<Kinds>, public PhysicalMemory {
 protected:
  bool read(sva::Physical address, std::span<std::byte> data) const override {
    if (address.value() > bytes_.size() || data.size() > bytes_.size() - address.value()) {
      return false;
    }
    std::memcpy(data.data(), bytes_.data() + address.value(), data.size());
    return true;
  }

  template <typename T = std::uint64_t>
  void put(std::uint64_t address, std::type_identity_t<T> value) {
    std::memcpy(&bytes_.at(address), &value, sizeof value);
  }

  void add_row(std::uint64_t address, unsigned kind, unsigned sp_register, int sp_offset,
               unsigned bp_register = kNone, int bp_offset = 0) {
    const std::uint64_t place = kAddresses + (4 * rows_);
    const std::uint64_t entry = kEntries + (6 * rows_++);
    put<std::int32_t>(place, static_cast<std::int32_t>(address - place));
    put<std::int16_t>(entry, sp_offset);
    put<std::int16_t>(entry + 2, bp_offset);
    put<std::uint16_t>(entry + 4, sp_register | bp_register << 4 | kind << 8);
  }

  std::vector<Frame> frames(std::uint64_t rip, std::uint64_t rsp, std::uint64_t rbp) const {
    cpu::Registers registers = {};
    registers.rip = cpu::Virtual(rip);
    registers.general[cpu::kRsp] = rsp;
    registers.general[cpu::kRbp] = rbp;
    return backtrace(AddressSpace(*this, registers), registers, [this](sva::Virtual) {
      return OrcTable{sva::Virtual(kAddresses), sva::Virtual(kEntries), rows_, GetParam().layout};
    });
  }

  std::vector<std::uint8_t> bytes_ = std::vector<std::uint8_t>(0x10000);
  std::uint64_t rows_ = 0;
};

TEST_P(Unwind, FollowsCallsByRspAndRbpToTheEndOfTheStack) {
  add_row(0x100, GetParam().call, kSp, 24, kPreviousSp, -16);
  add_row(0x200, GetParam().call, kBp, 16);
  add_row(0x300, GetParam().end, kNone, 0);
  put(0x1008, 0x1100);  // the caller's RBP
  put(0x1010, 0x300);   // after a call that is the last instruction of the second row
  put(0x1108, 0x310);
  put(0x1110, 0x120);
  EXPECT_THAT(frames(0x100, 0x1000, 0),
              ElementsAre(at(0x100), returning_to(0x300), returning_to(0x310)));
}

TEST_P(Unwind, CrossesStacksAndInterrupts) {
  add_row(0x100, GetParam().call, kSpIndirect, 8);
  add_row(0x200, GetParam().saved_registers, kSp, 0);
  add_row(0x300, GetParam().interrupt, kR10, 8);
  add_row(0x400, GetParam().call, kSp, 8);
  add_row(0x500, GetParam().end, kNone, 0);
  put(0x5000, 0x1000);  // the link to the old stack
  put(0x1000, 0x210);
  put(0x1008 + (7 * 8), 0x2000);  // R10
  put(0x1008 + (16 * 8), 0x300);  // RIP
  put(0x1008 + (19 * 8), 0x1f00);
  put(0x2008, 0x400);
  put(0x2008 + 24, 0x3000);
  put(0x3000, 0x510);
  EXPECT_THAT(frames(0x110, 0x5000, 0), ElementsAre(at(0x110), returning_to(0x210), at(0x300),
                                                    at(0x400), returning_to(0x510)));
}

TEST_P(Unwind, FollowsFramePointersFromEveryPartOfAFunction) {
  put<std::uint32_t>(0x100, 0xe5894855);  // push rbp; mov rbp, rsp
  put<std::uint8_t>(0x110, 0xc3);
  put(0x1000, 0x1100);
  put(0x1008, 0x210);
  put(0x1108, 0x310);
  const auto from = [](std::uint64_t rip) {
    return ElementsAre(at(rip), returning_to(0x210), returning_to(0x310));
  };
  EXPECT_THAT(frames(0x100, 0x1008, 0x1100), from(0x100));
  EXPECT_THAT(frames(0x101, 0x1000, 0x1100), from(0x101));
  EXPECT_THAT(frames(0x108, 0xf00, 0x1000), from(0x108));
  EXPECT_THAT(frames(0x110, 0x1008, 0x1100), from(0x110));
}

TEST_P(Unwind, FindsTheCallerOfCodeThatNoTableKnows) {
  add_row(0x200, GetParam().end, kNone, 0);
  put(0x1000, 0x210);
  EXPECT_THAT(frames(0x100, 0x1000, 1), ElementsAre(at(0x100), returning_to(0x210)));
}

TEST_P(Unwind, EndsOnAStackThatLoops) {
  add_row(0x100, GetParam().call, kSp, 0);
  put(0xff8, 0x110);
  EXPECT_EQ(frames(0x100, 0x1000, 0).size(), kMostFrames);
}

TEST_P(Unwind, SurvivesRandomTablesAndStacks) {
  std::mt19937_64 random(1);
  std::size_t longest = 0;
  rows_ = 500;
  for (int round = 0; round < 200; ++round) {
    for (std::uint64_t address = 0; address < bytes_.size(); address += 8) {
      put(address,
          address >= kAddresses ? random() & 0x0f0f'0ff8'00f8'075f : random() % 0x8000 & ~7);
    }
    const std::size_t size = frames(random() % 0x10000, 0x100, 0x200).size();
    EXPECT_LE(size, kMostFrames);
    longest = std::max(longest, size);
  }
  EXPECT_GT(longest, 2U);
}

INSTANTIATE_TEST_SUITE_P(Layouts, Unwind, testing::Values(kLinux61, kLinux612));

}  // namespace
}  // namespace monitors::unwind
