// What devices share: wires, crystals, and the addresses that the board and its ACPI tables agree
// on.
#pragma once

#include <array>
#include <cstdint>
#include <functional>

#include "cpu-model/address.h"
#include "cpu-model/clock.h"
#include "emulator/memory/dma.h"
#include "emulator/outcome.h"

namespace emulator {

// Takes the line's level, true for asserted. It may be given the same level twice.
using InterruptLine = std::function<void(bool)>;
// Ends the run for good.
using PowerSwitch = std::function<void(Outcome)>;

inline constexpr unsigned kTimerIrq = 0;
inline constexpr unsigned kTimerIoApicPin = 2;  // other ISA interrupts keep their numbers
inline constexpr unsigned kKeyboardIrq = 1;
inline constexpr unsigned kSerialIrq = 4;
inline constexpr unsigned kRtcIrq = 8;
inline constexpr unsigned kAcpiIrq = 9;

inline constexpr std::uint16_t kKeyboardDataPort = 0x60;
inline constexpr std::uint16_t kKeyboardCommandPort = 0x64;
inline constexpr std::uint16_t kRtcPort = 0x70;
inline constexpr std::uint16_t kSerialPort = 0x3f8;
inline constexpr std::uint16_t kAcpiEventPort = 0x600;
inline constexpr std::uint16_t kAcpiControlPort = 0x604;
inline constexpr std::uint16_t kAcpiTimerPort = 0x608;
inline constexpr std::uint16_t kPciAddressPort = 0xcf8;
inline constexpr std::uint16_t kResetControlPort = 0xcf9;

inline constexpr std::uint8_t kRtcCenturyRegister = 0x32;
inline constexpr std::uint8_t kSoftOffSleepType = 0;
inline constexpr std::uint8_t kHardResetCommand = 0x06;

inline constexpr unsigned kPiixSlot = 1;     // function 0 is the ISA bridge, and 1 is IDE
inline constexpr unsigned kDiskChannel = 0;  // of the IDE controller
inline constexpr unsigned kCdChannel = 1;
inline constexpr unsigned kFirstCardSlot = 2;
inline constexpr std::uint16_t kFirstPciPort = 0xc000;
// The ISA bridge steers PCI's four interrupt links, with a register for each.
inline constexpr std::uint8_t kPciLinkRegister = 0x60;
inline constexpr std::array<std::uint8_t, 4> kPciLinkIrqs = {10, 10, 11, 11};  // as SeaBIOS does
// `pin` is 0 for INTA#.
constexpr unsigned pci_link_of(unsigned slot, unsigned pin = 0) {
  return (slot + pin + 3) % 4;
}

inline constexpr cpu::Physical kFirstPciMemory{0xfe000000};  // for a boot without firmware
inline constexpr cpu::Physical kIoApicAddress{0xfec00000};
inline constexpr cpu::Physical kIommuAddress{0xfed90000};
inline constexpr cpu::Physical kLocalApicAddress{0xfee00000};

// Neither is on a PCI bus, but each needs a name there.
inline constexpr DeviceId kIoApicId{0xf0f8};
inline constexpr DeviceId kIommuId{0xf000};

// An oscillator that started at power-on.
class Crystal {
 public:
  constexpr explicit Crystal(std::uint64_t hertz) : hertz_(hertz) {}

  constexpr std::uint64_t ticks_at(cpu::Time time) const {
    return static_cast<std::uint64_t>(Wide{time.count()} * hertz_ / kPerSecond);
  }
  // The first moment at which `ticks_at` gives this many.
  constexpr cpu::Time time_of(std::uint64_t ticks) const {
    return cpu::Time(static_cast<std::uint64_t>((Wide{ticks} * kPerSecond + hertz_ - 1) / hertz_));
  }

 private:
  using Wide = unsigned __int128;
  static constexpr std::uint64_t kPerSecond = cpu::Time::period::den;

  std::uint64_t hertz_;
};

}  // namespace emulator
