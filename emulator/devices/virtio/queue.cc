#include "emulator/devices/virtio/queue.h"

#include <span>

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

template <typename T>
T VirtioQueue::load(cpu::Physical address) const {
  T value = {};
  function_.dma_read(address, std::as_writable_bytes(std::span(&value, 1)));
  return value;
}

cpu::Physical VirtioQueue::descriptors() const {
  return cpu::Physical(std::uint64_t{state_.frame} * cpu::kPageSize);
}

cpu::Physical VirtioQueue::available_ring() const {
  return descriptors() + kSize * sizeof(Descriptor);
}

cpu::Physical VirtioQueue::used_ring() const {
  const cpu::Physical end = available_ring() + kRingEntries + (kSize + 1) * sizeof(std::uint16_t);
  return cpu::Physical(round_up(end.value(), cpu::kPageSize));
}

std::uint16_t VirtioQueue::waiting() const {
  return load<std::uint16_t>(available_ring() + kRingIndex) - state_.taken;
}

bool VirtioQueue::has_request() const {
  return state_.frame != 0 && function_.is_bus_master() && waiting() != 0;
}

std::optional<VirtioQueue::Request> VirtioQueue::take() {
  if (waiting() > kSize) {
    return std::nullopt;
  }
  const std::uint64_t slot = state_.taken++ % kSize;
  Request request = {
      load<std::uint16_t>(available_ring() + kRingEntries + slot * sizeof(std::uint16_t)),
      VirtioChain(function_)};
  if (!gather(request.head, request.chain)) {
    return std::nullopt;
  }
  return request;
}

bool VirtioQueue::gather(std::uint16_t head, VirtioChain& chain) const {
  cpu::Physical table = descriptors();
  std::uint32_t table_size = kSize;
  bool indirect = false;
  // A loop shows as a chain that is too long.
  for (unsigned index = head, buffers = 0; index < table_size && buffers < kSize;) {
    const auto entry = load<Descriptor>(table + index * sizeof(Descriptor));
    if ((entry.flags & kIndirect) != 0) {
      if (indirect || (entry.flags & kHasNext) != 0 || entry.size % sizeof(Descriptor) != 0) {
        return false;
      }
      indirect = true;
      table = cpu::Physical(entry.address);
      table_size = entry.size / sizeof(Descriptor);
      index = 0;
      continue;
    }
    if (!chain.add({cpu::Physical(entry.address), entry.size}, (entry.flags & kWritable) != 0)) {
      return false;
    }
    if ((entry.flags & kHasNext) == 0) {
      return true;
    }
    index = entry.next;
    ++buffers;
  }
  return false;
}

void VirtioQueue::give_back(const Request& request) {
  const std::uint64_t slot = state_.given_back++ % kSize;
  const UsedEntry entry = {request.head, request.chain.written()};
  function_.dma_write(used_ring() + kRingEntries + slot * sizeof entry, bytes_of(entry));
  function_.dma_write(used_ring() + kRingIndex, bytes_of(state_.given_back));
}

bool VirtioQueue::wants_interrupt() const {
  return (load<std::uint16_t>(available_ring()) & kNoInterrupt) == 0;
}

}  // namespace emulator
