#include "emulator/devices/vtd/unit.h"

#include <algorithm>
#include <cstring>

#include "emulator/bytes.h"
#include "emulator/devices/wiring.h"

namespace emulator::vtd {
namespace {

enum Register : std::uint16_t {
  kVersion = 0x00,
  kCapabilities = 0x08,
  kExtendedCapabilities = 0x10,
  kCommand = 0x18,
  kStatus = 0x1c,
  kRootTable = 0x20,
  kContextCommand = 0x28,
  kFaultStatus = 0x34,
  kFaultEvent = 0x38,
  kQueueHead = 0x80,
  kQueueTail = 0x88,
  kQueueAddress = 0x90,
  kCompletionStatus = 0x9c,
  kCompletionEvent = 0xa0,
  kInterruptTable = 0xb8,
  kPagesToInvalidate = 0x200,
  kIotlbCommand = 0x208,
  kFaultRecords = 0x220,
};

constexpr std::uint64_t field(std::uint64_t value, unsigned position) {
  return value << position;
}

constexpr std::uint64_t kOurCapabilities =
    field(6, 0) |                                      // 65,536 domains
    field(0b0110, 8) | field(kAddressWidth - 1, 16) |  // three or four levels
    field(1, 22) |                                     // reads of no length
    field(kFaultRecords / 16, 24) | field(FaultLog::kRecords - 1, 40) |
    field(0b11, 34) |                                     // pages of 2 MiB and 1 GiB
    field(1, 39) | field(Translator::kLargestMask, 48) |  // invalidation by page
    field(0b11, 54);                                      // draining

constexpr std::uint64_t kOurExtendedCapabilities =
    field(1, 0) | field(1, 7) |                  // coherent walks, and snoop control
    field(1, 1) |                                // the queue
    field(1, 3) | field(1, 4) | field(15, 20) |  // interrupt remapping, also to x2APICs
    field(1, 6) |                                // pass-through
    field(kPagesToInvalidate / 16, 8);

// In both the command and the status.
constexpr std::uint32_t kTranslating = 1U << 31;
constexpr std::uint32_t kSetRoot = 1U << 30;
constexpr std::uint32_t kQueueing = 1U << 26;
constexpr std::uint32_t kRemapping = 1U << 25;
constexpr std::uint32_t kSetInterruptTable = 1U << 24;
constexpr std::uint32_t kCompatibleInterrupts = 1U << 23;

constexpr std::uint64_t kInvalidate = field(1, 63);  // in the two commands for that
constexpr std::uint32_t kWaitCompleted = 1;

enum Descriptor : std::uint8_t { kContexts = 1, kIotlb = 2, kInterruptEntries = 4, kWait = 5 };
constexpr DmaJob kQueueJob{0};

bool is_register_access(std::uint64_t offset, std::size_t size) {
  return (size == 4 || size == 8) && offset % size == 0;
}

bool is_within(unsigned offset, unsigned first, unsigned size) {
  return offset - first < size;
}

Granularity granularity_at(std::uint64_t word, unsigned position) {
  return static_cast<Granularity>(word >> position & 3);
}

// A command's register shows the granularity that was used, or none for a refusal.
void acknowledge(std::uint64_t& command, Granularity used, unsigned position) {
  command = (command & ~(kInvalidate | field(3, position))) |
            field(static_cast<std::uint64_t>(used), position);
}

}  // namespace

Unit::Unit(DmaGate& gate)
    : gate_(gate),
      dma_(gate.attach(kIommuId, "the IOMMU", *this)),
      faults_(dma_),
      completion_(dma_) {}

std::optional<Iommu::Target> Unit::translate(const DmaAccess& request, const Tables& tables) {
  if ((state_.status & kTranslating) == 0) {
    return Target{cpu::Physical(request.bus_address.value()), DmaRoute::kUntranslated};
  }
  const OrFault<Target> result = translator_.translate(state_.root, request, tables);
  if (const auto* fault = std::get_if<Fault>(&result)) {
    faults_.record(*fault, request.device, request.access, request.bus_address.page().value());
    return std::nullopt;
  }
  return std::get<Target>(result);
}

std::optional<cpu::Physical> Unit::look_up(const DmaAccess& request, const Tables& tables) const {
  return (state_.status & kTranslating) == 0 ? cpu::Physical(request.bus_address.value())
                                             : Translator::look_up(state_.root, request, tables);
}

std::optional<cpu::InterruptMessage> Unit::remap(DeviceId device, Msi message,
                                                 const Tables& tables) {
  const auto index = InterruptRemapper::index_of(message);
  const bool may_bypass =
      (state_.status & kCompatibleInterrupts) != 0 && !interrupts_.has_wide_destinations();
  if ((state_.status & kRemapping) == 0 || (!index && may_bypass)) {
    return decode(message);
  }
  const OrFault<cpu::InterruptMessage> result =
      index ? interrupts_.remap(device, message, tables) : Fault{Fault::kCompatibilityBlocked};
  if (const auto* fault = std::get_if<Fault>(&result)) {
    faults_.record(*fault, device, cpu::Access::kWrite, field(index.value_or(0), 48));
    return std::nullopt;
  }
  return std::get<cpu::InterruptMessage>(result);
}

void Unit::read_memory(std::uint64_t offset, std::span<std::byte> data) {
  std::ranges::fill(data, std::byte{0});
  for (unsigned at = 0; at < data.size() && is_register_access(offset, data.size()); at += 4) {
    const std::uint32_t value = read(offset + at);
    std::memcpy(&data[at], &value, sizeof value);
  }
}

void Unit::write_memory(std::uint64_t offset, ByteView data) {
  for (unsigned at = 0; at < data.size() && is_register_access(offset, data.size()); at += 4) {
    write(offset + at, read_at<std::uint32_t>(data, at).value());
  }
}

std::uint32_t Unit::read(unsigned offset) const {
  if (is_within(offset, kFaultRecords, FaultLog::kRecords * FaultLog::kRecordBytes)) {
    return faults_.read_records(offset - kFaultRecords);
  }
  if (is_within(offset, kFaultEvent, Event::kRegisterBytes)) {
    return faults_.event().read(offset - kFaultEvent);
  }
  if (is_within(offset, kCompletionEvent, Event::kRegisterBytes)) {
    return completion_.read(offset - kCompletionEvent);
  }
  switch (offset) {
    case kVersion:
      return 0x10;
    case kStatus:
      return state_.status;
    case kFaultStatus:
      return faults_.status();
    case kCompletionStatus:
      return state_.completion_status;
    default:
      return read_wide(offset & ~7U) >> (offset % 8 * 8);
  }
}

std::uint64_t Unit::read_wide(unsigned offset) const {
  switch (offset) {
    case kCapabilities:
      return kOurCapabilities;
    case kExtendedCapabilities:
      return kOurExtendedCapabilities;
    case kRootTable:
      return state_.root_register;
    case kContextCommand:
      return state_.context_command;
    case kQueueHead:
      return state_.queue_head;
    case kQueueTail:
      return state_.queue_tail;
    case kQueueAddress:
      return state_.queue;
    case kInterruptTable:
      return state_.interrupt_table_register;
    case kIotlbCommand:
      return state_.iotlb_command;
    default:
      return 0;
  }
}

void Unit::write(unsigned offset, std::uint32_t value) {
  if (is_within(offset, kFaultRecords, FaultLog::kRecords * FaultLog::kRecordBytes)) {
    faults_.write_records(offset - kFaultRecords, value);
  } else if (is_within(offset, kFaultEvent, Event::kRegisterBytes)) {
    faults_.event().write(offset - kFaultEvent, value);
  } else if (is_within(offset, kCompletionEvent, Event::kRegisterBytes)) {
    completion_.write(offset - kCompletionEvent, value);
  } else if (offset == kCommand) {
    obey(value);
  } else if (offset == kFaultStatus) {
    faults_.clear_status(value);
  } else if (offset == kCompletionStatus && (value & kWaitCompleted) != 0) {
    state_.completion_status = 0;
    completion_.withdraw();
  } else {
    write_half(offset, value);
  }
  invalidate_by_register();
  run_queue();
}

void Unit::write_half(unsigned offset, std::uint32_t value) {
  const auto update = [&](std::uint64_t& wide, std::uint64_t writable) {
    const unsigned shift = offset % 8 * 8;
    const std::uint64_t changing = writable & field(0xffffffff, shift);
    wide = (wide & ~changing) | (field(value, shift) & changing);
  };
  switch (offset & ~7U) {
    case kRootTable:
      return update(state_.root_register, kFrameBits);
    case kContextCommand:
      return update(state_.context_command, 0xe0000003'ffffffff);
    case kQueueTail:
      return update(state_.queue_tail, 0x7fff0);
    case kQueueAddress:
      return update(state_.queue, kFrameBits | 7);
    case kInterruptTable:
      return update(state_.interrupt_table_register, kFrameBits | 0x80f);
    case kPagesToInvalidate:
      return update(state_.pages_to_invalidate, kFrameBits | 0x7f);
    case kIotlbCommand:
      return update(state_.iotlb_command, 0xb003ffff'00000000);
    default:
      return;
  }
}

void Unit::obey(std::uint32_t command) {
  const cpu::Physical root =
      (command & kSetRoot) != 0 ? cpu::Physical(state_.root_register) : state_.root;
  const auto in_force = [](std::uint32_t bits, cpu::Physical table) {
    return (bits & kTranslating) != 0 ? TranslationRoot(table) : std::nullopt;
  };
  const TranslationRoot before = in_force(state_.status, state_.root);
  const TranslationRoot after = in_force(command, root);
  if (before != after && !gate_.allows_root(before, after)) {
    return;
  }

  constexpr std::uint32_t kSwitches = kTranslating | kQueueing | kRemapping | kCompatibleInterrupts;
  state_.status =
      (state_.status & ~kSwitches) | (command & (kSwitches | kSetRoot | kSetInterruptTable));
  state_.root = root;
  if ((command & kSetInterruptTable) != 0) {
    interrupts_.set_table(state_.interrupt_table_register);
  }
  if ((command & kQueueing) == 0) {
    state_.queue_head = 0;
  }
  if ((command & (kTranslating | kRemapping)) == 0) {
    faults_.rewind();
  }
}

void Unit::invalidate_by_register() {
  if (const std::uint64_t command = state_.context_command; (command & kInvalidate) != 0) {
    const Granularity asked = granularity_at(command, 61);
    translator_.invalidate_contexts(asked, command & 0xffff, command >> 16 & 0xffff, command >> 32);
    acknowledge(state_.context_command, asked, 59);
  }
  if (const std::uint64_t command = state_.iotlb_command; (command & kInvalidate) != 0) {
    const Granularity asked = granularity_at(command, 60);
    const bool is_valid =
        translator_.invalidate_pages(asked, command >> 32 & 0xffff, state_.pages_to_invalidate);
    acknowledge(state_.iotlb_command, is_valid ? asked : Granularity::kReserved, 57);
  }
}

// After an error the head stays at the descriptor, until the guest clears the error.
void Unit::run_queue() {
  if ((state_.status & kQueueing) == 0 || faults_.has_queue_error() ||
      state_.queue_head == state_.queue_tail) {
    return;
  }
  dma_.begin(kQueueJob);
  const std::uint64_t size = cpu::kPageSize << (state_.queue & 7);
  while (state_.queue_head != state_.queue_tail) {
    WideEntry descriptor;
    if (state_.queue_tail >= size ||
        !dma_.read(kQueueJob, BusAddress(state_.queue & kFrameBits) + state_.queue_head,
                   std::as_writable_bytes(std::span(&descriptor, 1))) ||
        !execute(descriptor)) {
      return faults_.note_queue_error();
    }
    state_.queue_head = (state_.queue_head + sizeof descriptor) % size;
  }
}

bool Unit::execute(const WideEntry& descriptor) {
  const auto [low, high] = descriptor;
  const Domain domain = low >> 16 & 0xffff;
  switch (low & 0xf) {
    case kContexts:
      return (low & 0xfffc0000'0000ffc0) == 0 && high == 0 &&
             translator_.invalidate_contexts(granularity_at(low, 4), domain, low >> 32 & 0xffff,
                                             low >> 48);
    case kIotlb:
      return (low & 0xffffffff'0000ff00) == 0 && (high & 0xf80) == 0 &&
             translator_.invalidate_pages(granularity_at(low, 4), domain, high);
    case kInterruptEntries: {
      constexpr unsigned kEveryIndex = 16;
      if ((low & 0xffff0000'07ffffe0) != 0 || high != 0) {
        return false;
      }
      interrupts_.invalidate(low >> 32, (low & 0x10) != 0 ? low >> 27 & 31 : kEveryIndex);
      return true;
    }
    case kWait:
      return (low & 0xffffff00) == 0 && (high & 3) == 0 && complete_wait(descriptor);
    default:
      return false;
  }
}

bool Unit::complete_wait(const WideEntry& descriptor) {
  constexpr std::uint64_t kInterrupts = 1U << 4;
  constexpr std::uint64_t kWritesStatus = 1U << 5;
  if ((descriptor.low & kWritesStatus) != 0) {
    // The write is posted, so the unit never learns whether it landed.
    const std::uint32_t status = descriptor.low >> 32;
    static_cast<void>(dma_.write(kQueueJob, BusAddress(descriptor.high), bytes_of(status)));
  }
  if ((descriptor.low & kInterrupts) != 0 && state_.completion_status == 0) {
    state_.completion_status = kWaitCompleted;
    completion_.raise();
  }
  return true;
}

void Unit::visit(cpu::StateVisitor& visitor) {
  visitor.field("registers", state_);
  faults_.visit(visitor);
  completion_.visit(visitor);
  translator_.visit(visitor);
  interrupts_.visit(visitor);
}

}  // namespace emulator::vtd
