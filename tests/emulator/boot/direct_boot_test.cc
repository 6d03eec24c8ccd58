#include "emulator/boot/direct_boot.h"

#include <asm/bootparam.h>
#include <elf.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <numeric>
#include <random>

#include "emulator/bytes.h"
#include "emulator/input_error.h"
#include "tests/emulator/boot/kernel_files.h"
#include "tests/emulator/fake_caches.h"

namespace emulator {
namespace {

using cpu::Physical;

struct DirectBootTest : testing::Test {
  DirectBootTest() { std::filesystem::create_directories(folder); }
  ~DirectBootTest() override { std::filesystem::remove_all(folder); }

  std::filesystem::path file(const char* name, const std::string& contents) const {
    std::ofstream(folder / name, std::ios::binary) << contents;
    return folder / name;
  }
  cpu::EntryState boot(const std::string& kernel) {
    return load_kernel({file("kernel", kernel), file("initrd", "INITRD"), "quiet", 3}, gate);
  }
  // Empty if it boots.
  std::string refusal(const DirectBoot& request) {
    try {
      load_kernel(request, gate);
      return "";
    } catch (const InputError& error) {
      return error.what();
    }
  }
  void expect_refusal(const DirectBoot& request, const char* cause) {
    EXPECT_PRED_FORMAT2(testing::IsSubstring, cause, refusal(request));
  }
  std::uint32_t word(std::uint64_t address) const {
    return gate.peek<std::uint32_t>(Physical(address)).value();
  }
  std::string text(std::uint64_t address, std::size_t size) const {
    return std::string(as_text(gate.view(Physical(address), size)));
  }

  std::filesystem::path folder = testing::TempDir() + "direct-boot-" + std::to_string(getpid());
  FakeCaches caches;
  Ram ram{std::uint64_t{8} * kMiB};
  MemoryGate gate{ram, caches};
};

TEST_F(DirectBootTest, LinuxGetsItsParameters) {
  const cpu::EntryState state = boot(bz_image());
  EXPECT_EQ(word(state.entry.value()), kCode);
  const auto parameters = gate.peek<boot_params>(Physical(state.general[cpu::kRsi])).value();
  EXPECT_STREQ(text(parameters.hdr.cmd_line_ptr, 9).c_str(), "quiet");
  EXPECT_EQ(text(parameters.hdr.ramdisk_image, parameters.hdr.ramdisk_size), "INITRD");
  EXPECT_GE(+parameters.hdr.ramdisk_image, 6 * kMiB);
  EXPECT_EQ(text(parameters.acpi_rsdp_addr, 8), "RSD PTR ");
  ASSERT_EQ(parameters.e820_entries, 3);
  EXPECT_EQ(parameters.e820_table[2].addr + parameters.e820_table[2].size, 8 * kMiB);
}

TEST_F(DirectBootTest, MultibootGetsItsInformation) {
  for (const std::string& kernel : {multiboot_elf(), multiboot_flat()}) {
    const cpu::EntryState state = boot(kernel);
    const std::uint32_t information = state.general[cpu::kRbx];
    EXPECT_EQ(word(state.entry.value()), kCode);
    EXPECT_EQ(state.general[cpu::kRax], 0x2badb002U);
    EXPECT_EQ(word(information + 8), 7 * 1024U);
    EXPECT_EQ(text(word(information + 16), 5), "quiet");
    EXPECT_EQ(text(word(word(information + 24)), 6), "INITRD");
    EXPECT_EQ(word(information + 44), 3 * 24U);
  }
}

TEST_F(DirectBootTest, MultibootFindsAnAnswerToBiosCalls) {
  boot(multiboot_elf());
  const std::uint32_t vector = word(0x15 * 4UL);
  EXPECT_EQ(text((vector >> 16) * 16 + (vector & 0xffff), 4), "\xb4\x86\xf9\xca");
}

TEST_F(DirectBootTest, PvhGetsItsInformation) {
  const cpu::EntryState state = boot(pvh_elf());
  const std::uint32_t information = state.general[cpu::kRbx];
  EXPECT_EQ(word(state.entry.value()), kCode);
  EXPECT_EQ(word(information), 0x336ec578U);
  EXPECT_EQ(text(word(word(information + 16)), 6), "INITRD");
  EXPECT_EQ(text(word(information + 24), 5), "quiet");
  EXPECT_EQ(word(word(information + 40) + 2 * 24), kMiB);
}

TEST_F(DirectBootTest, ModulesComeInOrderBeforeTheInitrd) {
  DirectBoot request = {.kernel = file("kernel", multiboot_elf()),
                        .initrd = file("initrd", "INITRD"),
                        .modules = {{file("a", "FIRST"), "one two"}, {file("b", "SECOND")}}};
  const std::uint32_t information = load_kernel(request, gate).general[cpu::kRbx];
  std::string found;
  for (std::uint32_t index = 0; index < word(information + 20); ++index) {
    const std::uint32_t module = word(information + 24) + 16 * index;
    EXPECT_EQ(word(module) % cpu::kPageSize, 0U);
    const std::string arguments = text(word(module + 8), 20);
    found += text(word(module), word(module + 4) - word(module)) + "(" +
             arguments.substr(0, arguments.find('\0')) + ")";
  }
  EXPECT_EQ(found, "FIRST(one two)SECOND()INITRD()");

  request.modules.assign(2, {file("large", std::string(std::size_t{4} * kMiB, 'm'))});
  expect_refusal(request, "large does not fit beside the kernel");
  request.modules = {{file("a", "FIRST"), std::string(4096, 'x')}};
  expect_refusal(request, "takes at most 4095 bytes of arguments");
}

TEST_F(DirectBootTest, AcpiTablesAreLinkedAndSumToZero) {
  boot(bz_image());
  const auto sum = [&](std::uint64_t address, std::size_t size) {
    const std::string bytes = text(address, size);
    return std::accumulate(bytes.begin(), bytes.end(), 0) & 0xff;
  };
  constexpr std::uint64_t kRoot = 0xe0000;
  EXPECT_EQ(sum(kRoot, 20), 0);
  EXPECT_EQ(sum(kRoot, 36), 0);
  const std::uint32_t rsdt = word(kRoot + 16);
  const std::uint32_t xsdt = word(kRoot + 24);
  const std::uint32_t fadt = word(xsdt + 36);
  const std::uint32_t madt = word(rsdt + 40);
  const std::map<std::string, std::uint32_t> tables = {
      {"RSDT", rsdt}, {"XSDT", xsdt}, {"FACP", fadt}, {"APIC", madt}, {"DSDT", word(fadt + 40)}};
  for (const auto& [signature, address] : tables) {
    EXPECT_EQ(text(address, 4), signature);
    EXPECT_EQ(sum(address, word(address + 4)), 0) << signature;
  }
  EXPECT_EQ(text(word(fadt + 36), 4), "FACS");
  EXPECT_EQ(word(fadt + 64), 0x604U);
  EXPECT_EQ(word(madt + 44 + 2 * 8), 0x02020800U) << "the third processor";
  EXPECT_EQ(word(madt + 44 + 3 * 8), 0x00000c01U) << "then the I/O APIC";
}

TEST_F(DirectBootTest, BadKernelsAreRefusedByCause) {
  expect_refusal({folder / "absent"}, "absent does not exist");
  expect_refusal({folder}, "is a directory");
  expect_refusal({"/dev/zero"}, "is too large for the 8 MiB");
  const std::vector<std::pair<std::string, const char*>> kernels = {
      {"", "is empty"},
      {"#!/bin/sh\n", "is not a Linux bzImage"},
      {bz_image().substr(0, 0x210), "is truncated"},
      {bz_image().substr(0, 1500), "it has 1500 bytes, and its header promises 2048"},
      {bz_image(0x203), "is too old"},
      {multiboot_elf().substr(0, 0x380), "is truncated"},
      {multiboot_elf(0x8000), "between 1 MiB and 3 GiB"},
      {multiboot_elf(8 * kMiB), "needs at least 9 MiB of memory, but the guest has 8 MiB"},
      {multiboot_elf(kMiB, 0x100), "unknown Multiboot features"},
      {elf<Elf64_Ehdr, Elf64_Phdr>(kMiB), "neither a PVH entry note nor a Multiboot header"},
  };
  for (const auto& [contents, cause] : kernels) {
    expect_refusal({file("kernel", contents)}, cause);
  }
}

TEST_F(DirectBootTest, WhatDoesNotFitIsRefusedAtTheBoundary) {
  const auto kernel = file("kernel", bz_image());
  const std::string fits(std::size_t{2} * kMiB, 'i');
  EXPECT_EQ(refusal({kernel, file("initrd", fits), std::string(20, 'x')}), "");
  expect_refusal({kernel, file("initrd", fits + 'i')}, "need at least 9 MiB of memory");
  expect_refusal({kernel, {}, std::string(21, 'x')},
                 "has 21 bytes, but this kernel takes at most 20");
  expect_refusal({kernel, file("initrd", "")}, "is empty");
}

TEST_F(DirectBootTest, ScrambledHeadersBootOrAreRefused) {
  std::mt19937 random(1);
  for (const std::string& sound : {bz_image(), multiboot_elf(), multiboot_flat(), pvh_elf()}) {
    int refused = 0;
    constexpr int kRounds = 300;
    for (int round = 0; round < kRounds; ++round) {
      std::string kernel = sound;
      for (std::size_t change = 0; change < sound.size() / 64; ++change) {
        kernel[random() % kernel.size()] = static_cast<char>(random());
      }
      refused += refusal({file("kernel", kernel)}).empty() ? 0 : 1;
    }
    EXPECT_GT(refused, 0);
    EXPECT_LT(refused, kRounds);
  }
}

}  // namespace
}  // namespace emulator
