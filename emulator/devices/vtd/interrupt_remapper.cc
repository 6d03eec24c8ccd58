#include "emulator/devices/vtd/interrupt_remapper.h"

#include <span>

#include "emulator/devices/vtd/translator.h"
#include "emulator/devices/wiring.h"

namespace emulator::vtd {
namespace {

constexpr std::uint32_t kHasSubhandle = 1U << 3;  // in a message's address
constexpr std::uint32_t kRemappable = 1U << 4;

constexpr std::uint64_t kWideDestinations = 1U << 11;  // in the table's register

constexpr std::uint64_t kPresent = 1;
constexpr std::uint64_t kQuiet = 2;
constexpr std::uint64_t kReservedLow = 0xff00f000;  // with the bit for posted interrupts
constexpr std::uint64_t kReservedInNarrowDestination = 0xffff00ff'00000000;
enum Validation : std::uint8_t { kAnySource, kOneSource, kRangeOfBuses, kReservedValidation };

unsigned validation_of(const WideEntry& entry) {
  return entry.high >> 18 & 3;
}

// The I/O APIC passes for any source, as it does in QEMU, whose tests name the card instead.
bool admits(const WideEntry& entry, DeviceId device) {
  const auto source = static_cast<unsigned>(device);
  const unsigned wanted = entry.high & 0xffff;
  if (device == kIoApicId || validation_of(entry) == kAnySource) {
    return true;
  }
  return validation_of(entry) == kOneSource
             ? ((source ^ wanted) & source_bits(entry.high >> 16)) == 0
             : source >> 8 >= wanted >> 8 && source >> 8 <= (wanted & 0xff);
}

// The same fields, where a message in the compatibility format has them.
Msi as_message(const WideEntry& entry) {
  const auto low = static_cast<std::uint32_t>(entry.low);
  return {.address = Msi::kWindow | (low & 0xc),
          .data = (low >> 16 & 0xff) | (low >> 5 & 7) << 8 | (low >> 4 & 1) << 15};
}

}  // namespace

std::optional<std::uint32_t> InterruptRemapper::index_of(Msi message) {
  if ((message.address & kRemappable) == 0) {
    return std::nullopt;
  }
  const std::uint32_t handle = (message.address >> 5 & 0x7fff) | (message.address & 4) << 13;
  return handle + ((message.address & kHasSubhandle) != 0 ? message.data & 0xffff : 0);
}

bool InterruptRemapper::has_wide_destinations() const {
  return (table_ & kWideDestinations) != 0;
}

OrFault<cpu::InterruptMessage> InterruptRemapper::remap(DeviceId device, Msi message,
                                                        const Iommu::Tables& tables) {
  if ((message.address & kHasSubhandle) != 0 && message.data >> 16 != 0) {
    return Fault{Fault::kReservedInRequest};
  }
  const OrFault<WideEntry> found = entry_at(index_of(message).value(), tables);
  if (const auto* fault = std::get_if<Fault>(&found)) {
    return *fault;
  }
  const auto& entry = std::get<WideEntry>(found);
  if (!admits(entry, device)) {
    return Fault{Fault::kWrongSource, (entry.low & kQuiet) != 0};
  }
  cpu::InterruptMessage remapped = decode(as_message(entry)).value();
  remapped.destination = has_wide_destinations() ? entry.low >> 32 : entry.low >> 40 & 0xff;
  return remapped;
}

OrFault<WideEntry> InterruptRemapper::entry_at(std::uint32_t index, const Iommu::Tables& tables) {
  if (index >= 2U << (table_ & 0xf)) {
    return Fault{Fault::kBeyondInterruptTable};
  }
  Cached& cached = cache_[index % cache_.size()];
  if (cached.index == index && (cached.entry.low & kPresent) != 0) {
    return cached.entry;
  }
  WideEntry entry;
  if (!tables(cpu::Physical(table_ & kFrameBits) + (index * sizeof entry),
              std::as_writable_bytes(std::span(&entry, 1)))) {
    return Fault{Fault::kInterruptTableUnreadable};
  }
  const bool is_quiet = (entry.low & kQuiet) != 0;
  if ((entry.low & kPresent) == 0) {
    return Fault{Fault::kNoInterruptEntry, is_quiet};
  }
  const std::uint64_t reserved =
      kReservedLow | (has_wide_destinations() ? 0 : kReservedInNarrowDestination);
  if ((entry.low & reserved) != 0 || entry.high >> 20 != 0 ||
      validation_of(entry) == kReservedValidation || !decode(as_message(entry))) {
    return Fault{Fault::kReservedInInterruptEntry, is_quiet};
  }
  cached = {index, entry};
  return entry;
}

void InterruptRemapper::invalidate(std::uint32_t index, unsigned mask) {
  for (Cached& cached : cache_) {
    if ((cached.index ^ index) >> mask == 0) {
      cached = {};
    }
  }
}

void InterruptRemapper::visit(cpu::StateVisitor& visitor) {
  visitor.field("interrupt table", table_);
  visitor.field("interrupt cache", cache_);
}

}  // namespace emulator::vtd
