#include "emulator/devices/virtio/transport.h"

#include <bit>
#include <utility>

namespace emulator {
namespace {

constexpr std::uint16_t kVendor = 0x1af4;
constexpr std::uint32_t kIndirectDescriptors = 1U << 28;
constexpr std::uint64_t kUsesBusAddresses = std::uint64_t{1} << 33;

enum Register : std::uint8_t {
  kDeviceFeatures = 0,
  kDriverFeatures = 4,
  kQueueFrame = 8,
  kQueueSize = 12,
  kQueueSelect = 14,
  kQueueNotify = 16,
  kStatus = 18,
  kInterruptCauses = 19,
  kConfiguration = 20,
};

constexpr std::uint8_t kNeedsReset = 0x40;  // in kStatus

constexpr std::uint8_t kQueueUsed = 1;
constexpr std::uint8_t kDeviceChanged = 2;

}  // namespace

VirtioTransport::VirtioTransport(PciBus& pci, unsigned slot, cpu::Clock& clock,
                                 Description description, VirtioDevice& device)
    : clock_(clock),
      timer_(clock.add_timer([this] { work(); })),
      description_(std::move(description)),
      device_(device),
      function_({kVendor, description_.pci_device, description_.pci_class << 8, kVendor,
                 description_.virtio_type}) {
  for (unsigned queue = 0; queue < description_.queues; ++queue) {
    queues_.emplace_back(function_, queue);
  }
  function_.add_io_bar(
      0, std::bit_ceil(kConfiguration + description_.configuration.size()),
      [this](unsigned offset, unsigned size) { return read(offset, size); },
      [this](unsigned offset, unsigned, std::uint32_t value) { write(offset, value); });
  if (pci.is_behind_iommu()) {
    add_modern_registers();
  }
  function_.add_interrupt_pin();
  function_.add_bus_master(description_.name);
  function_.on_config_write([this](std::uint8_t) {
    if (held_up_) {
      schedule();
    }
  });
  pci.attach(slot, 0, function_);
}

// The legacy registers show the low half only.
std::uint64_t VirtioTransport::offered_features() const {
  return description_.features | kIndirectDescriptors | kVersion1 | kUsesBusAddresses;
}

VirtioQueue* VirtioTransport::selected_queue() {
  return state_.selected_queue < queues_.size() ? &queues_[state_.selected_queue] : nullptr;
}

std::uint32_t VirtioTransport::read_configuration(unsigned offset, unsigned size) const {
  std::uint32_t value = 0;
  for (unsigned end = offset + size; size > 0; --size) {
    value = value << 8 | read_at<std::uint8_t>(description_.configuration, --end).value_or(0);
  }
  return value;
}

std::uint8_t VirtioTransport::take_interrupt_causes() {
  function_.set_interrupt(false);
  return std::exchange(state_.interrupt_causes, 0);
}

std::uint32_t VirtioTransport::read(unsigned offset, unsigned size) {
  if (offset >= kConfiguration) {
    return read_configuration(offset - kConfiguration, size);
  }
  switch (offset) {
    case kDeviceFeatures:
      return offered_features();
    case kDriverFeatures:
      return state_.features;
    case kQueueFrame:
      return selected_queue() != nullptr
                 ? selected_queue()->layout().parts[VirtioQueue::kDescriptors].page_number()
                 : 0;
    case kQueueSize:
      return selected_queue() != nullptr ? VirtioQueue::kSize : 0;
    case kQueueSelect:
      return state_.selected_queue;
    case kStatus:
      return state_.status;
    case kInterruptCauses:
      return take_interrupt_causes();
    default:
      return 0;
  }
}

void VirtioTransport::write(unsigned offset, std::uint32_t value) {
  switch (offset) {
    case kDriverFeatures:
      state_.features = value & offered_features();
      break;
    case kQueueFrame:
      if (VirtioQueue* queue = selected_queue()) {
        queue->set_layout(VirtioQueue::Layout::from_frame(value));
      }
      break;
    case kQueueSelect:
      state_.selected_queue = value & 0xffff;
      break;
    case kQueueNotify:
      notify(value & 0xffff);
      break;
    case kStatus:
      set_status(value);
      break;
    default:
      break;
  }
}

void VirtioTransport::set_status(std::uint8_t value) {
  if (value == 0) {
    reset();
  } else {
    state_.status = (state_.status & kNeedsReset) | (value & ~kNeedsReset);
  }
}

void VirtioTransport::notify(unsigned queue) {
  if (queue < queues_.size() && (state_.status & kNeedsReset) == 0) {
    queues_[queue].note_requests();
  }
  schedule();
}

void VirtioTransport::reset() {
  state_ = {};
  for (VirtioQueue& queue : queues_) {
    queue.set_layout({});
  }
  function_.set_interrupt(false);
}

void VirtioTransport::schedule() {
  if (!std::exchange(timer_armed_, true)) {
    clock_.arm(timer_, clock_.now() + kLatency);
  }
}

// Legacy drivers may use a queue before they say that they are ready, so that is not checked.
void VirtioTransport::work() {
  timer_armed_ = false;
  held_up_ = !function_.is_bus_master();
  for (unsigned queue = 0; queue < queues_.size(); ++queue) {
    if ((state_.status & kNeedsReset) == 0 && device_.has_use_for(queue) && !serve(queue)) {
      state_.status |= kNeedsReset;
      interrupt(kDeviceChanged);
    }
  }
}

// False if the device must stop.
bool VirtioTransport::serve(unsigned queue) {
  const auto waiting = queues_[queue].waiting();
  if (waiting.value_or(0) == 0) {
    return waiting.has_value();
  }
  auto request = queues_[queue].take();
  if (!request || !device_.serve(queue, request->chain) || !queues_[queue].give_back(*request)) {
    return false;
  }
  if (queues_[queue].wants_interrupt()) {
    interrupt(kQueueUsed);
  }
  schedule();
  return true;
}

void VirtioTransport::interrupt(std::uint8_t cause) {
  state_.interrupt_causes |= cause;
  function_.set_interrupt(true);
}

void VirtioTransport::visit(cpu::StateVisitor& visitor) {
  function_.visit(visitor);
  visitor.field("transport", state_);
  visitor.field("timer_armed", timer_armed_);
  visitor.field("held_up", held_up_);
  for (VirtioQueue& queue : queues_) {
    queue.visit(visitor);
  }
}

}  // namespace emulator
