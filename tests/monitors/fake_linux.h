// A miniature Linux in FakeHardware's memory, with a monitor attached. Tests play its part.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "monitors/monitor.h"
#include "tests/monitors/fake_hardware.h"
#include "tests/monitors/recording_sink.h"

namespace monitors {

struct FakeLinuxOptions {
  bool like_6_12 = false;
  std::string without_symbol = {};
};

class FakeLinux {
 public:
  // Offsets in the kernel's image.
  enum Offset : std::uint32_t {
    kEntry = 0x80,
    kTextPoke = 0x1000,
    kHandler = 0x1ff0,
    kFunction = 0x2040,  // with one patch site of each kind, and then ordinary instructions
    kTracedCall = kFunction,
    kJumpLabel = kFunction + 9,
    kStaticCall = kFunction + 11,
    kLockPrefix = kFunction + 16,
    kMove = kFunction + 19,
    kJumpTarget = kFunction + 24,
    kTailCall = 0x2080,
    kLoader = 0x2100,
    kNotifyComing = 0x2200,
    kNotify = 0x2210,
    kMakeExecutable = 0x2220,
    kFree = 0x2230,
    kCompileBpf = 0x2300,
    kPrepareKprobe = 0x2310,
    kPanicFlush = 0x2800,
    kCodeEnd = 0x2f10,
    kFreedGap = 0x3000,
    kReadOnly = 0x4000,
    kBanner = 0x4100,
    kSystemCalls = 0x4200,
    kSiteTables = 0x4300,
    kDepthCounter = 0x4400,  // the template for call-depth tracking
    kKallsyms = 0x5000,
    kBtf = 0x9000,
    kReadOnlyEnd = 0xa000,
    kSystemState = 0x10000,
    kModuleList = 0x10100,
    kNotifiers = 0x10200,
    kIdleTask = 0x10500,
    kThreadStarterPointer = 0x10600,
    kThreadStarter = 0x10700,
    // What naming reads, in one stretch.
    kPerCpu = 0x11000,
    kTask = 0x11040,
    kModule = 0x110c0,
    kModuleKallsyms = 0x11160,
    kModuleSymbols = 0x11180,
    kModuleStrings = 0x11200,
    kNamingEnd = 0x11240,
    kKernelRoot = 0x12000,
    kUserRoot = 0x13000,
    kInterruptTable = 0x14000,
    kStack = 0x1f000,
    kEnd = 0x20000,
  };
  static constexpr sva::Virtual kModuleCode{0xffff'ffff'c010'0000};  // has "work" at 0x40
  static constexpr sva::Virtual kModuleInit{0xffff'ffff'c020'0000};  // has "setup" at 0x10
  static constexpr sva::Physical kModuleFrames{0x60'0000};  // code, read-only data, init code
  static constexpr std::int32_t kPid = 77;

  static sva::Virtual at(std::uint64_t offset) {
    return sva::Virtual(0xffff'ffff'9a20'0000 + offset);
  }
  static sva::Physical frame(std::uint64_t offset) { return sva::Physical(0x40'0000 + offset); }

  explicit FakeLinux(MonitorOptions monitor_options, const FakeLinuxOptions& options = {});

  void set_system_call_entry(sva::Virtual entry = at(kEntry));
  void set_system_state(std::uint32_t state);
  void boot();
  // Runs a function's first instruction, and the instruction that it returns to.
  void call(std::uint64_t function, std::initializer_list<std::uint64_t> arguments,
            std::uint64_t return_to = kHandler);
  void return_to(std::uint64_t offset = kHandler);
  void call_text_poke(sva::Virtual target, const std::vector<std::uint8_t>& bytes);
  // Stores a byte at a time, as Linux does, and says whether all landed.
  bool store_bytes(sva::Physical target, const std::vector<std::uint8_t>& bytes);
  // Stores `size` bytes, each different from what is there, and says whether they landed.
  bool store(const cpu::Requester& who, sva::Physical target, std::size_t size = 1);
  // The same from the current CPU, through this address.
  bool store(sva::Virtual through, sva::Physical target, std::size_t size = 1);

  std::vector<std::byte> save_monitor();
  void load_monitor(std::span<const std::byte> saved);

  RecordingSink sink;
  FakeHardware* hardware;
  std::optional<Monitor> monitor;

 private:
  void write_tables(const FakeLinuxOptions& options);
  void write_structures();
  void write_code();
};

}  // namespace monitors
