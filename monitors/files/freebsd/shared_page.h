// The one page that FreeBSD gives to every program. It holds the code that enters signal handlers,
// and beside that the clock's data, which changes at each tick.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <span>

#include "monitors/files/running_hash.h"
#include "monitors/guest_os.h"

namespace monitors::freebsd_files {

class SharedPage {
 public:
  // At the end of the trusted boot. Gives its hash without the data. Throws sva::CannotArm.
  PageHash learn(const GuestOs& os);
  void blank_data(sva::Physical frame, std::span<std::byte, sva::kPageSize> contents) const;

  void visit(sva::StateVisitor& visitor) {
    visitor.field("shared page", frame_);
    visitor.field("its data", is_data_);
  }

 private:
  sva::Physical frame_;
  std::array<std::uint8_t, sva::kPageSize> is_data_ = {};
};

}  // namespace monitors::freebsd_files
