// Boots tests/emulator/guest/boot_disk.S by the real SeaBIOS.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <sstream>
#include <string>

#include "emulator/input/scripted_console.h"
#include "emulator/input_error.h"
#include "emulator/machine.h"

namespace emulator {
namespace {

namespace fs = std::filesystem;
using testing::EndsWith;
using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr const char* kBootDisk = "tests/emulator/boot_disk.img";
constexpr std::size_t kTextSector = 20;
// More than the BIOS's key buffer holds.
const std::string kLine = "The quick brown fox, 0123456789";
constexpr cpu::Steps kEnoughSteps = 300'000'000;

std::string contents_of(const fs::path& file) {
  return (std::ostringstream() << std::ifstream(file, std::ios::binary).rdbuf()).str();
}

void put(std::string& image, std::size_t offset, std::string_view bytes) {
  image.replace(offset, bytes.size(), bytes);
}

void put_big_endian(std::string& image, std::size_t offset, std::uint64_t value) {
  put(image, offset, as_text(bytes_of(__builtin_bswap64(value))));
}

// Version 2 with clusters of 64 KiB: the header, two tables, and the disk's first cluster.
std::string as_qcow2(const std::string& disk) {
  constexpr std::size_t kCluster = 0x10000;
  std::string image(3 * kCluster, '\0');
  put_big_endian(image, 0, 0x514649fb'00000002);
  put_big_endian(image, 16, 16);
  put_big_endian(image, 24, disk.size());
  put_big_endian(image, 32, 1);
  put_big_endian(image, 40, kCluster);
  put_big_endian(image, kCluster, 2 * kCluster);
  put_big_endian(image, 2 * kCluster, 3 * kCluster);
  return image + disk.substr(0, kCluster);
}

// Only what El Torito needs: volume descriptors, a catalogue in sector 18, and the code in 19.
std::string as_iso(const std::string& disk) {
  using std::string_view_literals::operator""sv;
  constexpr std::size_t kSector = 2048;
  std::string image(32 * kSector, '\0');
  put(image, 16 * kSector, "\1CD001\1");
  put(image, 17 * kSector, "\0CD001\1EL TORITO SPECIFICATION"sv);
  image[17 * kSector + 0x47] = 18;
  image[18 * kSector] = 1;
  put(image, 18 * kSector + 28, "\xaa\x55\x55\xaa\x88\0\0\0\0\0\1\0\x13"sv);
  put(image, 19 * kSector, disk.substr(0, 512));
  put(image, kTextSector * kSector, "from the CD\r\n");
  return image;
}

struct Session {
  std::optional<Outcome> outcome;
  std::string output;
  cpu::Steps position = 0;
  std::string digest;

  bool operator==(const Session&) const = default;
};

Session finish(Machine& machine, const RunOptions& run) {
  const auto output = std::make_shared<std::string>();
  machine.observe_output([output](std::string_view more) { *output += more; });
  const auto outcome = machine.run_until(kEnoughSteps, run);
  return {outcome, *output, machine.position(), machine.state_digest()};
}

Session boot(const MachineOptions& options, JournalSink* record = nullptr) {
  Machine machine(options);
  ScriptedConsole console({{"type:", kLine + "\r"}});
  return finish(machine,
                {.console = &console, .record = record, .timeout = std::chrono::minutes(2)});
}

struct FirmwareTest : testing::Test {
  FirmwareTest() {
    fs::create_directories(folder);
    options.disk_options.cache_folder = folder;
  }
  ~FirmwareTest() override { fs::remove_all(folder); }

  fs::path file(const char* name, const std::string& contents) const {
    std::ofstream(folder / name, std::ios::binary) << contents;
    return folder / name;
  }
  Session expect_boot(const std::string& text) const {
    Session session = boot(options);
    EXPECT_EQ(session.outcome, Outcome{Outcome::Kind::kPoweredOff});
    EXPECT_THAT(session.output, EndsWith(text + "\r\ntype:" + kLine));
    return session;
  }

  fs::path folder = fs::temp_directory_path() / ("firmware-test-" + std::to_string(getpid()));
  std::string disk = contents_of(kBootDisk);
  MachineOptions options = {.guest = kBootDisk, .memory_bytes = 64U << 20};
};

TEST_F(FirmwareTest, ADiskBootsAlikeInEachFormatAndOnEachEngine) {
  const Session raw = expect_boot("from the disk");
  EXPECT_THAT(raw.output, HasSubstr("SeaBIOS"));
  EXPECT_GT(raw.output.rfind("\x1b[?7h"), raw.output.rfind("\x1b[?7l")) << "lines wrap";
  options.guest = file("disk.qcow2", as_qcow2(disk));
  options.processors.engine.engine = cpu::Engine::kInterpreter;
  EXPECT_EQ(boot(options), raw);
}

TEST_F(FirmwareTest, TheKeyboardReachesTheFirmware) {
  options.console = ConsoleChoice::kScreen;
  expect_boot("from the disk");
}

TEST_F(FirmwareTest, AcpiMentionsTheScreenOnlyIfItIsChosen) {
  const auto says_no_vga = [&] {
    Machine machine(options);
    const std::string_view tables =
        as_text(machine.memory().view(cpu::Physical(options.memory_bytes - 0x10000), 0x10000));
    return (tables.at(tables.find("FACP") + 109) & 4) != 0;
  };
  EXPECT_TRUE(says_no_vga());
  options.console = ConsoleChoice::kScreen;
  EXPECT_FALSE(says_no_vga());
}

TEST_F(FirmwareTest, ACdBoots) {
  options.guest = file("cd.iso", as_iso(disk));
  expect_boot("from the CD");
}

TEST_F(FirmwareTest, TheLargestAndSmallestMachinesBoot) {
  options.memory_bytes = kMinMemory;
  expect_boot("from the disk");
  options.memory_bytes = kMaxMemory;
  options.processors.count = cpu::kMaxCpus;
  expect_boot("from the disk");
}

TEST_F(FirmwareTest, OtherDisksFollowTheGuestAndAreNotBooted) {
  put(disk, kTextSector * 512, "from the second\r\n");
  options.disks = {file("second.img", disk)};
  expect_boot("from the disk\r\nfrom the second");

  options.guest = file("blank.img", std::string(disk.size(), '\0'));
  EXPECT_EQ(boot(options).outcome,
            (Outcome{Outcome::Kind::kHalted, "the firmware found no bootable device"}));
}

TEST_F(FirmwareTest, OnlyWriteThroughChangesTheImage) {
  options.guest = file("disk.img", disk);
  expect_boot("from the disk");
  EXPECT_TRUE(contents_of(options.guest) == disk);
  options.disk_options.write_through = true;
  expect_boot("from the disk");
  EXPECT_EQ(contents_of(options.guest).substr(kTextSector * 512, kLine.size()), kLine);
}

TEST_F(FirmwareTest, WaitingForAKeyIsIdleTime) {
  Machine machine(options);
  while (machine.now() < std::chrono::seconds(10)) {
    ASSERT_FALSE(machine.run_until(machine.position() + 100'000));
    ASSERT_LT(machine.position(), 100'000'000U);
  }
}

TEST_F(FirmwareTest, SaveLoadAndRunEqualsRunningStraight) {
  options.processors.count = 2;
  options.disks = {kBootDisk};
  MemoryJournal journal;
  const Session straight = boot(options, &journal);
  for (const cpu::Steps pause : {cpu::Steps{1}, straight.position / 2, straight.position - 100}) {
    MemoryJournal input(journal.entries());
    Bytes saved;
    {
      Machine machine(options);
      ASSERT_FALSE(machine.run_until(pause, {.replay = &input}));
      saved = machine.save();
    }
    Machine machine(options);
    machine.load(saved);
    const Session resumed = finish(machine, {.replay = &input});
    EXPECT_EQ(resumed.position, straight.position) << pause;
    EXPECT_EQ(resumed.digest, straight.digest) << pause;
  }
}

TEST_F(FirmwareTest, StateFromAMachineWithOtherDisksIsRefused) {
  const Bytes saved = Machine(options).save();
  options.disks = {kBootDisk};
  EXPECT_THAT([&] { Machine(options).load(saved); }, ThrowsMessage<InputError>(HasSubstr("disks")));
}

TEST_F(FirmwareTest, MissingOrWrongFirmwareIsNamed) {
  const auto build = [&] { const Machine machine(options); };
  options.firmware = folder / "absent";
  EXPECT_THAT(build, ThrowsMessage<InputError>(HasSubstr("package seabios")));
  options.firmware = file("short", "ROM");
  EXPECT_THAT(build, ThrowsMessage<InputError>(HasSubstr("is not SeaBIOS")));
}

}  // namespace
}  // namespace emulator
