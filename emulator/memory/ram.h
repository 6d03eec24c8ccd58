// Guest RAM. The host gives memory only as it is touched. Up to 3 GiB lies at address 0, and the
// rest at 4 GiB, which leaves a hole for devices.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "cpu-model/address.h"
#include "cpu-model/state_visitor.h"

namespace emulator {

struct PhysicalRange {
  cpu::Physical first;
  std::uint64_t size = 0;

  cpu::Physical end() const { return first + size; }
};

class Ram {
 public:
  static constexpr std::uint64_t kHoleStart = std::uint64_t{3} << 30;
  static constexpr std::uint64_t kHoleEnd = std::uint64_t{4} << 30;

  // `size` is a whole number of pages. Throws InputError if the host refuses.
  explicit Ram(std::uint64_t size);
  ~Ram();
  Ram(const Ram&) = delete;
  Ram& operator=(const Ram&) = delete;

  std::uint64_t size() const { return size_; }
  // One or two, in order.
  std::vector<PhysicalRange> ranges() const;
  // Whether all of these bytes are RAM. Any values are safe.
  bool contains(cpu::Physical address, std::uint64_t size = 1) const;

  // These take only addresses in RAM.
  const std::byte* for_reading(cpu::Physical address) const { return host_ + offset(address); }
  // Marks the frame dirty, so the pointer is good to the end of that frame only.
  std::byte* for_writing(cpu::Physical address);
  // Numbers the frames from 0 without a gap, for tables with a row for each.
  std::size_t frame_index(cpu::Physical address) const {
    return offset(address) >> cpu::kPageShift;
  }

  // The frames that may have changed since the last call.
  std::vector<cpu::Physical> take_dirty_frames();

  // Lists the frames that are not all zeros, and reads only those that were ever written.
  void visit(cpu::StateVisitor& visitor);

 private:
  static std::uint64_t offset(cpu::Physical address) {
    return address.value() < kHoleEnd ? address.value() : address.value() - (kHoleEnd - kHoleStart);
  }
  void save(cpu::StateVisitor& visitor);
  void load(cpu::StateVisitor& visitor);

  std::uint64_t size_;
  std::byte* host_ = nullptr;
  std::vector<std::uint8_t> frame_flags_;
};

}  // namespace emulator
