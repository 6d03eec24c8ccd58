#include "emulator/devices/virtio/chain.h"

#include <algorithm>

namespace emulator {

VirtioChain::Buffer VirtioChain::Stream::take(std::uint64_t most) {
  if (size == 0) {
    return {};
  }
  while (buffers[next].size == 0) {
    ++next;
  }
  Buffer& buffer = buffers[next];
  const Buffer piece = {buffer.first, std::min(most, buffer.size)};
  buffer = {piece.end(), buffer.size - piece.size};
  size -= piece.size;
  return piece;
}

bool VirtioChain::add(Buffer buffer, bool writable) {
  if ((!writable && !writable_.buffers.empty()) || buffer.end() < buffer.first) {
    return false;
  }
  Stream& stream = writable ? writable_ : readable_;
  stream.buffers.push_back(buffer);
  stream.size += buffer.size;
  return true;
}

bool VirtioChain::read(std::span<std::byte> into) {
  while (!into.empty() && readable() != 0) {
    const Buffer piece = readable_.take(into.size());
    if (!function_.dma_read(job_, piece.first, into.first(piece.size))) {
      return false;
    }
    into = into.subspan(piece.size);
  }
  return true;
}

bool VirtioChain::write(ByteView data) {
  while (!data.empty() && writable() != 0) {
    const Buffer piece = writable_.take(data.size());
    if (!function_.dma_write(job_, piece.first, data.first(piece.size))) {
      written_ = 0;
      skipped_ = true;
      return false;
    }
    data = data.subspan(piece.size);
    written_ += skipped_ ? 0 : piece.size;
  }
  return true;
}

void VirtioChain::skip_writable(std::uint64_t size) {
  while (size != 0 && writable() != 0) {
    size -= writable_.take(size).size;
    skipped_ = true;
  }
}

}  // namespace emulator
