// The buffers of one call. There may be very many, and each of the kernel's accesses looks here.
#pragma once

#include <vector>

#include "sva/system_calls.h"

namespace policies::ghost {

class OpenBuffers {
 public:
  OpenBuffers() = default;
  explicit OpenBuffers(const std::vector<sva::Buffer>& buffers) { assign(buffers); }
  void assign(const std::vector<sva::Buffer>& buffers);

  void add_overlapping(sva::VirtualRange bytes, std::vector<sva::Buffer>& found) const;
  // Whether one of them opens all these bytes, whatever their values.
  bool open_plainly(sva::VirtualRange bytes, sva::Access access) const;

  void visit(sva::StateVisitor& visitor) { visitor.field("open buffers", buffers_); }

 private:
  template <typename Action>
  void for_each_overlapping(sva::VirtualRange bytes, Action action) const;

  // By kind, and then by address. Those of one kind are apart, or else are single words.
  std::vector<sva::Buffer> buffers_;
};

}  // namespace policies::ghost
