#include "emulator/devices/virtio/net.h"

#include <array>
#include <cstdint>
#include <utility>

#include "cpu-model/check.h"
#include "emulator/state/sequence.h"

namespace emulator {
namespace {

constexpr std::uint32_t kHasAddress = 1U << 5;
constexpr std::uint32_t kHasStatus = 1U << 16;
constexpr unsigned kReceiveQueue = 0;

// Goes before each frame. Without offloads it is all zeros, but for virtio 1.0's count of buffers.
using Header = std::array<std::uint16_t, 6>;
constexpr std::size_t kLegacyHeaderSize = 10;

VirtioTransport::Description describe() {
  struct Configuration {
    std::array<std::uint8_t, 6> address = {0x52, 0x54, 0x00, 0x12, 0x34, 0x56};
    std::uint16_t link_is_up = 1;
  };
  const Configuration configuration;
  const ByteView bytes = bytes_of(configuration);
  return {.name = "virtio-net",
          .pci_device = 0x1000,
          .pci_class = 0x020000,
          .virtio_type = 1,
          .features = kHasAddress | kHasStatus,
          .queues = 2,
          .configuration = Bytes(bytes.begin(), bytes.end())};
}

}  // namespace

VirtioNet::VirtioNet(PciBus& pci, unsigned slot, cpu::Clock& clock,
                     std::function<void(ByteView)> transmit)
    : transmit_(std::move(transmit)), transport_(pci, slot, clock, describe(), *this) {}

void VirtioNet::receive(ByteView frame) {
  cpu::check(has_room() && frame.size() <= kLongestFrame, "the card has room for its frame");
  waiting_.emplace_back(frame.begin(), frame.end());
  transport_.schedule();
}

bool VirtioNet::has_use_for(unsigned queue) const {
  return queue != kReceiveQueue || !waiting_.empty();
}

// A frame that is too long for the wire or for the guest's buffer, or meets a bus error, is lost.
bool VirtioNet::serve(unsigned queue, VirtioChain& chain) {
  Header words = {0, 0, 0, 0, 0, 1};
  const auto header =
      std::as_writable_bytes(std::span(words))
          .first(transport_.driver_accepted(VirtioTransport::kVersion1) ? sizeof words
                                                                        : kLegacyHeaderSize);
  if (queue == kReceiveQueue) {
    if (chain.writable() >= header.size() + waiting_.front().size() && chain.write(header)) {
      chain.write(waiting_.front());
    }
    waiting_.pop_front();
    return true;
  }
  if (chain.readable() < header.size()) {
    return false;
  }
  if (chain.read(header) && chain.readable() <= kLongestFrame) {
    Bytes frame(chain.readable());
    if (chain.read(frame)) {
      transmit_(frame);
    }
  }
  return true;
}

void VirtioNet::visit(cpu::StateVisitor& visitor) {
  transport_.visit(visitor);
  auto count = static_cast<std::uint8_t>(waiting_.size());
  visitor.field("waiting", count);
  waiting_.resize(count);
  for (Bytes& frame : waiting_) {
    visit_sequence(visitor, "frame", frame, kLongestFrame);
  }
}

}  // namespace emulator
