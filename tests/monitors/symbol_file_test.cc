// Files given with --symbols, their types, and kernels that need them.
#include <gmock/gmock.h>
#include <unistd.h>

#include <fstream>

#include "emulator/boot/image_file.h"
#include "emulator/input_error.h"
#include "monitors/inspection.h"
#include "monitors/symbols/ctf_types.h"
#include "tests/monitors/kernel_tables.h"
#include "tests/monitors/loaded_kernel.h"

namespace monitors {
namespace {

using emulator::Bytes;
using testing::HasSubstr;

// struct proc, as mini_freebsd.c has it.
void expect_proc(const Types& types) {
  EXPECT_EQ(types.size_of("proc"), 72U);
  EXPECT_EQ(types.field("proc", "p_pid"), (Field{16, 4}));
  EXPECT_EQ(types.field("proc", "p_comm"), (Field{40, 20}));
  EXPECT_EQ(types.field("proc", "started.fraction"), (Field{32, 8}));
  EXPECT_EQ(types.enumerator("state", "kZombie"), 7U);
  for (const char* path : {"flag", "p_pid.x", "", "missing"}) {
    EXPECT_FALSE(types.field("proc", path)) << path;
  }
  EXPECT_FALSE(types.size_of("missing"));
}

TEST(Types, DwarfAndBothVersionsOfCtfAgree) {
  const SymbolFile file(fixture("mini_freebsd"));
  expect_proc(*file.types());
  for (const std::uint8_t version : {2, 3}) {
    for (const bool compressed : {false, true}) {
      const auto types = parse_ctf(make_ctf(version, compressed));
      ASSERT_TRUE(types);
      expect_proc(*types);
    }
  }
  EXPECT_FALSE(parse_ctf(make_ctf(4, false)));
}

TEST(Types, CtfSurvivesMutation) {
  std::mt19937_64 random(8);
  unsigned right = 0;
  constexpr unsigned kRounds = 10'000;
  for (unsigned round = 0; round < kRounds; ++round) {
    Bytes bytes = make_ctf(2 + (round % 2), false);
    mutate(bytes, random);
    const auto types = parse_ctf(bytes);
    right += types && types->field("proc", "started.fraction") == Field{32, 8} &&
                     types->field("proc", "p_comm") && types->enumerator("state", "kZombie")
                 ? 1
                 : 0;
  }
  EXPECT_GT(right, 0U);
  EXPECT_LT(right, kRounds);
}

class SymbolFiles : public testing::Test {
 protected:
  ~SymbolFiles() override { std::filesystem::remove(path_); }

  // Empty if the file is taken.
  std::string complaint_about(const Bytes& contents) {
    std::ofstream(path_, std::ios::binary) << emulator::as_text(contents);
    try {
      const SymbolFile file(path_);
      file.source_of(file.symbols().find("traced").value_or(sva::Virtual()));
      if (file.types() != nullptr) {
        file.types()->field("proc", "started.fraction");
      }
      return "";
    } catch (const emulator::InputError& error) {
      EXPECT_THAT(error.what(), HasSubstr(path_.string()));
      return error.what();
    }
  }

  static Bytes kernel() {
    const emulator::ImageFile file("kernel", fixture("mini_freebsd"), 1U << 20);
    return {file.bytes().begin(), file.bytes().end()};
  }

 private:
  std::filesystem::path path_ = testing::TempDir() + "symbols-" + std::to_string(getpid());
};

TEST_F(SymbolFiles, ABadOneIsRefusedByNameAndCause) {
  EXPECT_EQ(complaint_about(kernel()), "");
  EXPECT_THAT(complaint_about(Bytes(100, std::byte{'x'})), HasSubstr("not a valid ELF file"));
  Bytes other = kernel();
  other[offsetof(Elf64_Ehdr, e_machine)] = std::byte{EM_AARCH64};
  EXPECT_THAT(complaint_about(other), HasSubstr("not for x86-64"));
  other = kernel();
  other.resize(other.size() / 2);
  EXPECT_NE(complaint_about(other), "");
  EXPECT_THROW(SymbolFile("/nonexistent"), emulator::InputError);
}

TEST_F(SymbolFiles, AMutatedOneIsTakenOrRefused) {
  std::mt19937_64 random(9);
  unsigned refused = 0;
  constexpr unsigned kRounds = 500;
  for (unsigned round = 0; round < kRounds; ++round) {
    Bytes bytes = kernel();
    mutate(round % 2 == 0 ? std::span(bytes).first(64) : std::span(bytes).last(5000), random);
    refused += complaint_about(bytes).empty() ? 0 : 1;
  }
  EXPECT_GT(refused, 0U);
  EXPECT_LT(refused, kRounds);
}

TEST(LinuxFile, GivesSymbolsAndTypesAtTheRandomisedAddress) {
  struct Nothing final : sva::Policy {
    void arm(sva::Context& /*context*/) override {}
  };
  const MonitorOptions options = {
      .policies = {{"nothing", "", [] { return std::make_unique<Nothing>(); }}},
      .symbol_files = {fixture("mini_linux")}};
  for (const bool same_build : {true, false}) {
    LoadedKernel guest("mini_linux", options, {.slide = 0x1a00'0000, .with_symbols = false});
    if (!same_build) {
      guest.hardware->poke(
          guest.frame(SymbolFile(fixture("mini_linux")).build_id().address + 0x1a00'0000), 0);
    }
    guest.set_system_call_entry("entry_SYSCALL_64");
    guest.store(guest.frame("system_state"), 3);
    EXPECT_FALSE(guest.monitor->finish().policies.at(0).armed_at);
    guest.store(guest.frame("system_state"), 5);
    const Summary summary = guest.monitor->finish();
    EXPECT_EQ(summary.policies.at(0).armed_at.has_value(), same_build);
    EXPECT_EQ(summary.kernel, same_build ? "Linux 6.6.0-mini" : "");
    if (same_build) {
      EXPECT_EQ(guest.monitor->inspection().name_of(guest.at("some_task")), "some_task+0x0");
    } else {
      EXPECT_THAT(summary.policies.at(0).why_not_armed, HasSubstr("build ID"));
    }
  }
}

}  // namespace
}  // namespace monitors
