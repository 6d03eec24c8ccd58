// The registers of virtio 1.0, in a second I/O BAR.
#include <algorithm>
#include <bit>

#include "emulator/devices/virtio/transport.h"

namespace emulator {
namespace {

constexpr std::uint8_t kBar = 1;

enum Register : std::uint8_t {
  kDeviceFeatureSelect = 0,
  kDeviceFeatures = 4,
  kDriverFeatureSelect = 8,
  kDriverFeatures = 12,
  kConfigurationVector = 16,
  kQueueCount = 18,
  kStatus = 20,
  kQueueSelect = 22,
  kQueueSize = 24,
  kQueueVector = 26,
  kQueueEnable = 28,
  kQueueParts = 32,
  kInterruptCauses = 56,
  kQueueNotify = 60,
  kConfiguration = 64,
};

constexpr std::uint16_t kNoVector = 0xffff;

// Tells the driver where one group of registers is.
void describe(PciFunction& function, std::uint8_t type, std::uint32_t offset, std::uint32_t size) {
  constexpr std::uint8_t kVendorSpecific = 0x09;
  constexpr std::uint8_t kLength = 20;  // with the notifications' spacing, which is zero
  const std::uint8_t at = function.add_capability(kVendorSpecific, kLength);
  function.preset(at + 2, std::array{kLength, type, kBar});
  function.preset(at + 8, std::array{offset, size});
}

std::uint32_t word_of(std::uint64_t value, unsigned index) {
  return index < 2 ? value >> (32 * index) : 0;
}

std::uint64_t with_word(std::uint64_t value, unsigned index, std::uint64_t word) {
  return index < 2 ? (value & ~(std::uint64_t{0xffffffff} << (32 * index))) | word << (32 * index)
                   : value;
}

bool is_queue_part(unsigned offset) {
  return offset >= kQueueParts && offset < kInterruptCauses && offset % 4 == 0;
}

}  // namespace

void VirtioTransport::add_modern_registers() {
  const std::size_t configuration = description_.configuration.size();
  function_.add_io_bar(
      kBar, std::bit_ceil(kConfiguration + configuration),
      [this](unsigned offset, unsigned size) { return read_modern(offset, size); },
      [this](unsigned offset, unsigned, std::uint32_t value) { write_modern(offset, value); });
  describe(function_, 1, 0, kInterruptCauses);
  describe(function_, 2, kQueueNotify, 2);
  describe(function_, 3, kInterruptCauses, 1);
  if (configuration != 0) {
    describe(function_, 4, kConfiguration, configuration);
  }
}

std::uint32_t VirtioTransport::read_modern(unsigned offset, unsigned size) {
  if (offset >= kConfiguration) {
    return read_configuration(offset - kConfiguration, size);
  }
  const VirtioQueue* queue = selected_queue();
  const auto layout = queue != nullptr ? queue->layout() : VirtioQueue::Layout{.size = 0};
  if (is_queue_part(offset)) {
    return word_of(layout.parts[(offset - kQueueParts) / 8].value(), offset / 4 % 2);
  }
  switch (offset) {
    case kDeviceFeatureSelect:
      return state_.offered_word;
    case kDeviceFeatures:
      return word_of(offered_features(), state_.offered_word);
    case kDriverFeatureSelect:
      return state_.accepted_word;
    case kDriverFeatures:
      return word_of(state_.features, state_.accepted_word);
    case kConfigurationVector:
    case kQueueVector:
      return kNoVector;
    case kQueueCount:
      return queues_.size();
    case kStatus:
      return state_.status;
    case kQueueSelect:
      return state_.selected_queue;
    case kQueueSize:
      return layout.size;
    case kQueueEnable:
      return layout.is_enabled;
    case kInterruptCauses:
      return take_interrupt_causes();
    default:
      return 0;
  }
}

void VirtioTransport::write_modern(unsigned offset, std::uint32_t value) {
  switch (offset) {
    case kDeviceFeatureSelect:
      state_.offered_word = std::min(value, 0xffffU);
      break;
    case kDriverFeatureSelect:
      state_.accepted_word = std::min(value, 0xffffU);
      break;
    case kDriverFeatures:
      state_.features =
          with_word(state_.features, state_.accepted_word, value) & offered_features();
      break;
    case kStatus:
      set_status(value);
      break;
    case kQueueSelect:
      state_.selected_queue = value & 0xffff;
      break;
    case kQueueNotify:
      notify(value & 0xffff);
      break;
    default:
      if (VirtioQueue* queue = selected_queue();
          queue != nullptr && queue->layout().is_enabled == 0) {
        lay_out(*queue, offset, value);
      }
  }
}

void VirtioTransport::lay_out(VirtioQueue& queue, unsigned offset, std::uint32_t value) {
  VirtioQueue::Layout layout = queue.layout();
  if (is_queue_part(offset)) {
    BusAddress& part = layout.parts[(offset - kQueueParts) / 8];
    part = BusAddress(with_word(part.value(), offset / 4 % 2, value));
  } else if (offset == kQueueSize && std::has_single_bit(value) && value <= VirtioQueue::kSize) {
    layout.size = value;
  } else if (offset == kQueueEnable) {
    layout.is_enabled = value & 1;
  }
  queue.set_layout(layout);
}

}  // namespace emulator
