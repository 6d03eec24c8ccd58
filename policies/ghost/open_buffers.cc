#include "policies/ghost/open_buffers.h"

#include <algorithm>
#include <utility>

#include "policies/ghost/regions.h"

namespace policies::ghost {
namespace {

constexpr std::uint64_t kLengths = 0;

std::uint64_t kind_of(const sva::Buffer& buffer) {
  return buffer.is_bounded() ? kLengths : static_cast<std::uint64_t>(buffer.direction);
}

}  // namespace

void OpenBuffers::put_in_order() {
  std::ranges::sort(buffers_, {}, [](const sva::Buffer& buffer) {
    return std::pair(kind_of(buffer), buffer.bytes.first);
  });
  std::size_t kept = 0;
  for (const sva::Buffer buffer : buffers_) {
    sva::Buffer* last = kept > 0 ? &buffers_[kept - 1] : nullptr;
    if (last != nullptr && kind_of(buffer) != kLengths && kind_of(buffer) == kind_of(*last) &&
        buffer.bytes.first <= end_of(last->bytes)) {
      last->bytes = between(last->bytes.first, std::max(end_of(last->bytes), end_of(buffer.bytes)));
    } else {
      buffers_[kept++] = buffer;
    }
  }
  buffers_.resize(kept);
}

void OpenBuffers::add_overlapping(sva::VirtualRange bytes, std::vector<sva::Buffer>& found) const {
  for (auto next = buffers_.begin(); next != buffers_.end();) {
    const std::uint64_t kind = kind_of(*next);
    const auto end = std::partition_point(
        next, buffers_.end(), [&](const sva::Buffer& buffer) { return kind_of(buffer) == kind; });
    next = std::partition_point(
        next, end, [&](const sva::Buffer& buffer) { return end_of(buffer.bytes) <= bytes.first; });
    for (; next != end && next->bytes.first < end_of(bytes); ++next) {
      if (next->bytes.overlaps(bytes)) found.push_back(*next);
    }
    next = end;
  }
}

std::vector<sva::Buffer> OpenBuffers::overlapping(sva::VirtualRange bytes) const {
  std::vector<sva::Buffer> found;
  add_overlapping(bytes, found);
  return found;
}

}  // namespace policies::ghost
