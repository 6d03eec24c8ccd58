#include "emulator/boot/acpi_tables.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <set>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "emulator/boot/aml.h"
#include "emulator/devices/vtd/tables.h"
#include "emulator/devices/wiring.h"

namespace emulator {
namespace {

constexpr std::string_view kOem = "SVAEMU";
constexpr std::size_t kHeaderSize = 36;
constexpr std::size_t kAlignment = 64;  // the FACS needs it

// Fields are set by their offsets in the ACPI specification.
class Structure {
 public:
  explicit Structure(std::size_t size) : bytes_(size) {}

  void set_text(std::size_t offset, std::string_view text) { copy(offset, text_bytes(text)); }
  void set8(std::size_t offset, std::uint8_t value) { copy(offset, bytes_of(value)); }
  void set16(std::size_t offset, std::uint16_t value) { copy(offset, bytes_of(value)); }
  void set32(std::size_t offset, std::uint32_t value) { copy(offset, bytes_of(value)); }
  void set64(std::size_t offset, std::uint64_t value) { copy(offset, bytes_of(value)); }
  void add(ByteView more) { append(bytes_, more); }
  // Makes the first `size` bytes sum to zero.
  void set_checksum(std::size_t offset, std::size_t size) {
    unsigned sum = 0;
    for (const std::byte byte : bytes().first(size)) {
      sum += static_cast<unsigned>(byte);
    }
    set8(offset, -sum);
  }

  ByteView bytes() const { return bytes_; }

 private:
  void copy(std::size_t offset, ByteView value) { std::ranges::copy(value, &bytes_.at(offset)); }

  Bytes bytes_;
};

Structure with_header(Structure table, std::string_view signature, std::uint8_t revision) {
  table.set_text(0, signature);
  table.set32(4, table.bytes().size());
  table.set8(8, revision);
  table.set_text(10, kOem);
  table.set_text(16, "SVAEMUPC");
  table.set32(24, 1);
  table.set_text(28, "SVAE");
  table.set32(32, 1);
  table.set_checksum(9, table.bytes().size());
  return table;
}

Structure table_of(ByteView body, std::string_view signature, std::uint8_t revision) {
  Structure table(kHeaderSize);
  table.add(body);
  return with_header(table, signature, revision);
}

Bytes isa_device(std::string_view name, std::uint16_t product, const Bytes& ports, unsigned irq) {
  return aml::device(name, {aml::name("_HID", aml::pnp_id(product)),
                            aml::name("_CRS", aml::resources({ports, aml::irq(irq)}))});
}

std::string link_name(unsigned link) {
  return fmt::format("LNK{:c}", 'A' + link);
}

// Each link offers only the interrupt that it already has, so choosing one does nothing.
Bytes interrupt_links(unsigned card_count) {
  Bytes links;
  for (unsigned card = 0; card < std::min<std::size_t>(card_count, kPciLinkIrqs.size()); ++card) {
    const unsigned link = pci_link_of(kFirstCardSlot + card);
    const Bytes irq = aml::resources({aml::shared_level_irq(kPciLinkIrqs[link])});
    append(links, aml::device(link_name(link),
                              {aml::name("_HID", aml::pnp_id(0x0c0f)),
                               aml::name("_UID", aml::integer(link)), aml::name("_PRS", irq),
                               aml::name("_CRS", irq), aml::empty_method("_SRS", 1),
                               aml::empty_method("_DIS", 0)}));
  }
  return links;
}

Bytes interrupt_routes(unsigned card_count) {
  std::vector<Bytes> routes;
  for (unsigned slot = kFirstCardSlot; slot < kFirstCardSlot + card_count; ++slot) {
    routes.push_back(aml::package({aml::integer(slot << 16 | 0xffff), aml::integer(0),
                                   aml::reference(link_name(pci_link_of(slot))), aml::integer(0)}));
  }
  return routes.empty() ? Bytes() : aml::name("_PRT", aml::package(routes));
}

Structure dsdt(const AcpiHardware& hardware, cpu::Physical low_ram_end) {
  const Bytes windows = aml::resources({
      aml::bus_window(0, 0xff),
      aml::ports(kPciAddressPort, 8),
      aml::port_window(0, kPciAddressPort - 1),
      aml::port_window(kPciAddressPort + 8, 0xffff),
      aml::memory_window(0xa0000, 0xbffff),  // the VGA's
      aml::memory_window(low_ram_end.value(), kIoApicAddress.value() - 1),
  });
  const Bytes keyboard =
      isa_device("KBD_", 0x0303,
                 aml::join({aml::ports(kKeyboardDataPort, 1), aml::ports(kKeyboardCommandPort, 1)}),
                 kKeyboardIrq);
  const Bytes host_bridge =
      aml::device("PCI0", {
                              aml::name("_HID", aml::pnp_id(0x0a03)),
                              aml::name("_UID", aml::integer(0)),
                              aml::name("_CRS", windows),
                              interrupt_routes(hardware.card_count),
                              isa_device("COM1", 0x0501, aml::ports(kSerialPort, 8), kSerialIrq),
                              isa_device("RTC_", 0x0b00, aml::ports(kRtcPort, 2), kRtcIrq),
                              hardware.has_keyboard ? keyboard : Bytes(),
                          });
  Bytes processors;
  for (unsigned cpu = 0; cpu < hardware.cpu_count; ++cpu) {
    append(processors,
           aml::device(fmt::format("C{:03X}", cpu), {aml::name("_HID", aml::string("ACPI0007")),
                                                     aml::name("_UID", aml::integer(cpu))}));
  }
  const Bytes off = aml::integer(kSoftOffSleepType);
  return table_of(aml::join({aml::scope("_SB_", {interrupt_links(hardware.card_count), host_bridge,
                                                 processors}),
                             aml::name("_S5_", aml::package({off, off}))}),
                  "DSDT", 2);
}

Structure facs() {
  Structure table(64);
  table.set_text(0, "FACS");
  table.set32(4, table.bytes().size());
  table.set8(32, 1);  // version
  return table;
}

Structure fadt(const AcpiHardware& hardware, std::uint32_t facs_address,
               std::uint32_t dsdt_address) {
  // Saying that there is no keyboard controller and no VGA spares the guest its slow probes.
  constexpr std::uint16_t kLegacyDevices = 1U << 0;
  constexpr std::uint16_t kHasKeyboardController = 1U << 1;
  constexpr std::uint16_t kNoVga = 1U << 2;
  constexpr std::uint32_t kWbinvdWorks = 1U << 0;
  constexpr std::uint32_t kHaltWorks = 1U << 2;
  constexpr std::uint32_t kNoFixedButtons = 3U << 4;
  constexpr std::uint32_t kNoFixedRtcWake = 1U << 6;
  constexpr std::uint32_t kTimerHas32Bits = 1U << 8;
  constexpr std::uint32_t kHasResetRegister = 1U << 10;
  constexpr std::uint16_t kNoSuchIdleState = 0x0fff;

  Structure table(244);
  table.set32(36, facs_address);
  table.set32(40, dsdt_address);
  table.set16(46, kAcpiIrq);
  table.set32(56, kAcpiEventPort);
  table.set32(64, kAcpiControlPort);
  table.set32(76, kAcpiTimerPort);
  table.set8(88, 4);  // the sizes of those three
  table.set8(89, 2);
  table.set8(91, 4);
  table.set16(96, kNoSuchIdleState);  // C2
  table.set16(98, kNoSuchIdleState);  // C3
  table.set8(108, kRtcCenturyRegister);
  table.set16(109, kLegacyDevices | (hardware.has_keyboard ? kHasKeyboardController : 0) |
                       (hardware.has_screen ? 0 : kNoVga));
  table.set32(112, kWbinvdWorks | kHaltWorks | kNoFixedButtons | kNoFixedRtcWake | kTimerHas32Bits |
                       kHasResetRegister);
  table.set8(116, 1);  // the reset register is a port
  table.set8(117, 8);  // of eight bits
  table.set64(120, kResetControlPort);
  table.set8(128, kHardResetCommand);
  return with_header(table, "FACP", 4);
}

Structure madt_entry(std::uint8_t type, std::uint8_t size) {
  Structure entry(size);
  entry.set8(0, type);
  entry.set8(1, size);
  return entry;
}

Structure interrupt_override(std::uint8_t irq, std::uint32_t pin, std::uint16_t flags) {
  Structure entry = madt_entry(2, 10);
  entry.set8(3, irq);
  entry.set32(4, pin);
  entry.set16(8, flags);
  return entry;
}

Structure madt(const AcpiHardware& hardware) {
  constexpr std::uint32_t kHasPic = 1;
  constexpr std::uint32_t kEnabled = 1;
  constexpr std::uint16_t kActiveHighLevel = 0x0d;

  Structure table(kHeaderSize + 8);
  table.set32(36, kLocalApicAddress.value());
  table.set32(40, kHasPic);
  for (unsigned cpu = 0; cpu < hardware.cpu_count; ++cpu) {
    Structure local_apic = madt_entry(0, 8);
    local_apic.set8(2, cpu);  // the processor's _UID
    local_apic.set8(3, cpu);  // its APIC id
    local_apic.set32(4, kEnabled);
    table.add(local_apic.bytes());
  }
  Structure io_apic = madt_entry(1, 12);
  io_apic.set32(4, kIoApicAddress.value());
  table.add(io_apic.bytes());
  table.add(interrupt_override(kTimerIrq, kTimerIoApicPin, 0).bytes());
  table.add(interrupt_override(kAcpiIrq, kAcpiIrq, kActiveHighLevel).bytes());
  if (hardware.card_count != 0) {
    for (const std::uint8_t irq : std::set(kPciLinkIrqs.begin(), kPciLinkIrqs.end())) {
      table.add(interrupt_override(irq, irq, kActiveHighLevel).bytes());
    }
  }
  Structure nmi = madt_entry(4, 6);
  nmi.set8(2, 0xff);  // on every processor
  nmi.set8(5, 1);     // at LINT1
  table.add(nmi.bytes());
  return with_header(table, "APIC", 3);
}

// One remapping unit for all PCI devices, and for the I/O APIC.
Structure dmar() {
  constexpr std::uint8_t kRemapsInterrupts = 1;
  constexpr std::uint8_t kIncludesAll = 1;
  constexpr std::uint8_t kIoApicScope = 3;
  constexpr auto kSource = static_cast<unsigned>(kIoApicId);

  Structure scope(8);
  scope.set8(0, kIoApicScope);
  scope.set8(1, scope.bytes().size());
  scope.set8(5, kSource >> 8);
  scope.set8(6, kSource >> 3 & 0x1f);
  scope.set8(7, kSource & 7);
  Structure unit(16);
  unit.set8(4, kIncludesAll);
  unit.set64(8, kIommuAddress.value());
  unit.add(scope.bytes());
  unit.set16(2, unit.bytes().size());
  Structure table(kHeaderSize + 12);
  table.set8(36, vtd::kAddressWidth - 1);
  table.set8(37, kRemapsInterrupts);
  table.add(unit.bytes());
  return with_header(table, "DMAR", 1);
}

Structure root_pointer(std::uint32_t rsdt_address, std::uint32_t xsdt_address) {
  constexpr std::size_t kFirstRevisionSize = 20;
  Structure pointer(kAcpiRootPointerSize);
  pointer.set_text(0, "RSD PTR ");
  pointer.set_text(9, kOem);
  pointer.set8(15, 2);  // revision
  pointer.set32(16, rsdt_address);
  pointer.set32(20, kAcpiRootPointerSize);
  pointer.set64(24, xsdt_address);
  pointer.set_checksum(8, kFirstRevisionSize);
  pointer.set_checksum(32, kAcpiRootPointerSize);
  return pointer;
}

}  // namespace

Bytes build_acpi_tables(cpu::Physical address, const AcpiHardware& hardware,
                        cpu::Physical low_ram_end) {
  Bytes block(kAcpiRootPointerSize);
  const auto place = [&](const Structure& table) {
    block.resize(round_up(block.size(), kAlignment));
    const auto placed_at = static_cast<std::uint32_t>((address + block.size()).value());
    append(block, table.bytes());
    return placed_at;
  };
  const std::uint32_t facs_address = place(facs());
  const std::uint32_t dsdt_address = place(dsdt(hardware, low_ram_end));
  std::vector<std::uint32_t> listed = {place(fadt(hardware, facs_address, dsdt_address)),
                                       place(madt(hardware))};
  if (hardware.has_iommu) {
    listed.push_back(place(dmar()));
  }
  const std::vector<std::uint64_t> listed_wide(listed.begin(), listed.end());
  const std::uint32_t rsdt_address = place(table_of(std::as_bytes(std::span(listed)), "RSDT", 1));
  const std::uint32_t xsdt_address =
      place(table_of(std::as_bytes(std::span(listed_wide)), "XSDT", 1));
  std::ranges::copy(root_pointer(rsdt_address, xsdt_address).bytes(), block.begin());
  return block;
}

}  // namespace emulator
