// QEMU's firmware configuration device, by ports only: numbered items and named files, which the
// firmware selects and then reads byte by byte. What does not exist reads as zeros.
#pragma once

#include <cstdint>
#include <map>
#include <string_view>

#include "cpu-model/state_visitor.h"
#include "emulator/bytes.h"
#include "emulator/devices/port_bus.h"

namespace emulator {

class FwCfg {
 public:
  enum Item : std::uint16_t {
    kCpuCount = 0x05,
    kBootMenu = 0x0e,
    kMostCpus = 0x0f,
    kTimerOverride = 0x8002,  // IRQ 0 is not the I/O APIC's pin 0
  };
  static constexpr std::size_t kNameSize = 56;  // with its NUL

  explicit FwCfg(PortBus& ports);

  // Contents follow from the machine's options, and are not saved.
  void add_item(Item item, std::uint16_t value);
  void add_file(std::string_view name, ByteView contents);

  void visit(cpu::StateVisitor& visitor);

 private:
  std::uint8_t read();

  std::map<std::uint16_t, Bytes> items_;
  std::uint16_t file_count_ = 0;
  std::uint16_t selected_ = 0;
  std::uint32_t offset_ = 0;
};

}  // namespace emulator
