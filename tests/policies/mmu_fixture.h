// mmu on the miniature Linux, with the steps that its tests share.
#pragma once

#include <gmock/gmock.h>

#include <cstring>

#include "policies/registry.h"
#include "tests/monitors/fake_linux.h"

namespace policies {

using monitors::FakeLinux;
using enum FakeLinux::Offset;
using testing::AnyOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::IsEmpty;

class Mmu : public testing::Test, public FakeLinux {
 protected:
  using Code = std::vector<std::uint8_t>;
  static constexpr std::uint8_t kInt3 = 0xcc;
  static constexpr std::uint8_t kCall = 0xe8;
  static constexpr std::uint8_t kJump = 0xe9;
  static inline const Code kNop = {0x0f, 0x1f, 0x44, 0, 0};
  static constexpr sva::Virtual kGenerated{0xffff'ffff'c030'0000};
  static constexpr sva::Physical kGeneratedFrame{0x70'0000};

  explicit Mmu(bool audit = false)
      : FakeLinux({.policies = {find("mmu").value()}, .audit = audit}) {}

  std::vector<std::string> rules() const {
    std::vector<std::string> names;
    for (const monitors::Violation& row : sink.rows) {
      names.push_back(row.rule);
    }
    return names;
  }

  bool store_at(std::uint64_t offset) { return store(at(offset), frame(offset)); }

  static Code branch(std::uint8_t opcode, sva::Virtual from, sva::Virtual to) {
    Code code = {opcode, 0, 0, 0, 0};
    const auto distance = static_cast<std::uint32_t>(to - from - code.size());
    std::memcpy(&code[1], &distance, sizeof distance);
    return code;
  }

  bool patch(sva::Virtual address, const Code& bytes) {
    call_text_poke(address, bytes);
    const monitors::AddressSpace space(*hardware, hardware->cpu());
    return store_bytes(space.translate(address).value(), bytes);
  }

  // In Linux's three steps.
  bool replace(sva::Virtual address, const Code& bytes) {
    return patch(address, {kInt3}) && patch(address + 1, {bytes.begin() + 1, bytes.end()}) &&
           patch(address, {bytes[0]});
  }

  void make_executable() {
    hardware->map(frame(kKernelRoot), kGenerated, kGeneratedFrame);
    call(kMakeExecutable, {kGenerated.value(), 1}, kEntry);
    return_to(kEntry);
  }

  void generate(std::uint64_t road) {
    call(road, {});
    make_executable();
    return_to();
  }

  void announce_module(std::uint64_t caller) {
    call(kNotifyComing, {at(kNotifiers).value(), 1, 2, at(kModule).value()}, caller + 5);
    return_to(caller + 5);
  }

  void free(sva::Virtual allocation) {
    call(kFree, {allocation.value()});
    return_to();
  }
};

}  // namespace policies
