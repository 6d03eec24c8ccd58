#include "emulator/devices/virtio/queue.h"

#include <span>
#include <utility>

#include "emulator/bytes.h"

namespace emulator {
namespace {

struct Descriptor {
  std::uint64_t address;
  std::uint32_t size;
  std::uint16_t flags;
  std::uint16_t next;
};
constexpr std::uint16_t kHasNext = 1;
constexpr std::uint16_t kWritable = 2;
constexpr std::uint16_t kIndirect = 4;

struct UsedEntry {
  std::uint32_t head;
  std::uint32_t written;
};

// Both rings begin with flags and an index.
constexpr std::uint64_t kRingIndex = 2;
constexpr std::uint64_t kRingEntries = 4;
constexpr std::uint16_t kNoInterrupt = 1;

}  // namespace

VirtioQueue::Layout VirtioQueue::Layout::from_frame(std::uint32_t frame) {
  const BusAddress descriptors(std::uint64_t{frame} * cpu::kPageSize);
  const BusAddress available = descriptors + kSize * sizeof(Descriptor);
  const BusAddress end = available + kRingEntries + (kSize + 1) * sizeof(std::uint16_t);
  return {.parts = {descriptors, available, BusAddress(round_up(end.value(), cpu::kPageSize))},
          .is_enabled = frame != 0 ? 1U : 0U};
}

template <typename T>
std::optional<T> VirtioQueue::load(DmaJob job, BusAddress address) {
  T value = {};
  if (!function_.dma_read(job, address, std::as_writable_bytes(std::span(&value, 1)))) {
    return std::nullopt;
  }
  return value;
}

void VirtioQueue::note_requests() {
  function_.begin(ring_job());
  for (const unsigned count = waiting().value_or(0); state_.noted < count; ++state_.noted) {
    function_.begin(job_at((state_.taken + state_.noted) % kSize));
  }
}

std::optional<std::uint16_t> VirtioQueue::waiting() {
  if (layout().is_enabled == 0 || !function_.is_bus_master()) {
    return 0;
  }
  const auto offered = load<std::uint16_t>(ring_job(), at(kAvailableRing, kRingIndex));
  const std::uint16_t count = offered.value_or(0) - state_.taken;
  return offered && count <= layout().size ? std::optional(count) : std::nullopt;
}

std::optional<VirtioQueue::Request> VirtioQueue::take() {
  // A request that slipped in without a notification of its own goes with the last.
  const DmaJob job = state_.noted != 0 ? job_at(state_.taken % kSize) : ring_job();
  state_.noted -= state_.noted != 0 ? 1 : 0;
  const std::uint64_t slot = state_.taken++ % layout().size;
  const auto head =
      load<std::uint16_t>(job, at(kAvailableRing, kRingEntries + slot * sizeof(std::uint16_t)));
  VirtioChain chain(function_, job);
  if (!head || !gather(job, *head, chain)) {
    return std::nullopt;
  }
  return Request{*head, std::move(chain)};
}

bool VirtioQueue::gather(DmaJob job, std::uint16_t head, VirtioChain& chain) {
  BusAddress table = at(kDescriptors, 0);
  std::uint32_t table_size = layout().size;
  bool indirect = false;
  // A loop shows as a chain that is too long.
  for (unsigned index = head, buffers = 0; index < table_size && buffers < kSize;) {
    const auto entry = load<Descriptor>(job, table + index * sizeof(Descriptor));
    if (!entry) {
      return false;
    }
    if ((entry->flags & kIndirect) != 0) {
      if (indirect || (entry->flags & kHasNext) != 0 || entry->size % sizeof(Descriptor) != 0) {
        return false;
      }
      indirect = true;
      table = BusAddress(entry->address);
      table_size = entry->size / sizeof(Descriptor);
      index = 0;
      continue;
    }
    if (!chain.add({BusAddress(entry->address), entry->size}, (entry->flags & kWritable) != 0)) {
      return false;
    }
    if ((entry->flags & kHasNext) == 0) {
      return true;
    }
    index = entry->next;
    ++buffers;
  }
  return false;
}

bool VirtioQueue::give_back(const Request& request) {
  const std::uint64_t slot = state_.given_back++ % layout().size;
  const UsedEntry entry = {request.head, request.chain.written()};
  return function_.dma_write(ring_job(), at(kUsedRing, kRingEntries + slot * sizeof entry),
                             bytes_of(entry)) &&
         function_.dma_write(ring_job(), at(kUsedRing, kRingIndex), bytes_of(state_.given_back));
}

bool VirtioQueue::wants_interrupt() {
  return (load<std::uint16_t>(ring_job(), at(kAvailableRing, 0)).value_or(0) & kNoInterrupt) == 0;
}

}  // namespace emulator
