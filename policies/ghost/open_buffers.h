// The buffers of one call. There may be very many, and each of the kernel's accesses looks here.
#pragma once

#include <algorithm>
#include <cstddef>
#include <vector>

#include "sva/system_calls.h"

namespace policies::ghost {

class OpenBuffers {
 public:
  OpenBuffers() = default;
  explicit OpenBuffers(const std::vector<sva::Buffer>& buffers) { assign(buffers); }
  void assign(const std::vector<sva::Buffer>& buffers) {
    buffers_.clear();
    for (const sva::Buffer& buffer : buffers) buffers_.push_back(buffer);
    if (buffers_.size() > 1) put_in_order();
  }

  void add_overlapping(sva::VirtualRange bytes, std::vector<sva::Buffer>& found) const;
  std::vector<sva::Buffer> overlapping(sva::VirtualRange bytes) const;
  // Whether one of them opens all these bytes, whatever their values.
  bool open_plainly(sva::VirtualRange bytes, sva::Access access) const {
    constexpr std::size_t kFewestToSearch = 8;
    const auto opens = [=](const sva::Buffer& buffer) {
      return buffer.bytes.contains(bytes) && buffer.opens(access) && !buffer.is_bounded();
    };
    return buffers_.size() < kFewestToSearch ? std::ranges::any_of(buffers_, opens)
                                             : std::ranges::any_of(overlapping(bytes), opens);
  }

  void visit(sva::StateVisitor& visitor) { visitor.field("open buffers", buffers_); }

 private:
  void put_in_order();

  // By kind, and then by address. Those of one kind are apart, or else are single words.
  std::vector<sva::Buffer> buffers_;
};

}  // namespace policies::ghost
