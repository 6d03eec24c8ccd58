#include "emulator/devices/virtio/chain.h"

#include <algorithm>

namespace emulator {

PhysicalRange VirtioChain::Stream::take(std::uint64_t most) {
  if (size == 0) {
    return {};
  }
  while (buffers[next].size == 0) {
    ++next;
  }
  PhysicalRange& buffer = buffers[next];
  const PhysicalRange piece = {buffer.first, std::min(most, buffer.size)};
  buffer = {piece.end(), buffer.size - piece.size};
  size -= piece.size;
  return piece;
}

bool VirtioChain::add(PhysicalRange buffer, bool writable) {
  if ((!writable && !writable_.buffers.empty()) || buffer.end() < buffer.first) {
    return false;
  }
  Stream& stream = writable ? writable_ : readable_;
  stream.buffers.push_back(buffer);
  stream.size += buffer.size;
  return true;
}

void VirtioChain::read(std::span<std::byte> into) {
  while (!into.empty() && readable() != 0) {
    const PhysicalRange piece = readable_.take(into.size());
    function_.dma_read(piece.first, into.first(piece.size));
    into = into.subspan(piece.size);
  }
}

void VirtioChain::write(ByteView data) {
  while (!data.empty() && writable() != 0) {
    const PhysicalRange piece = writable_.take(data.size());
    function_.dma_write(piece.first, data.first(piece.size));
    data = data.subspan(piece.size);
    written_ += skipped_ ? 0 : piece.size;
  }
}

void VirtioChain::skip_writable(std::uint64_t size) {
  while (size != 0 && writable() != 0) {
    size -= writable_.take(size).size;
    skipped_ = true;
  }
}

}  // namespace emulator
