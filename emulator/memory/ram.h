// Guest RAM. The host gives memory only as it is touched. Up to 3 GiB lies at address 0, and the
// rest at 4 GiB, which leaves a hole for devices.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "cpu-model/address.h"
#include "cpu-model/state_visitor.h"
#include "emulator/state/paged_state.h"

namespace emulator {

struct PhysicalRange {
  cpu::Physical first;
  std::uint64_t size = 0;

  cpu::Physical end() const { return first + size; }
};

// Whoever keeps decoded code and direct grants: see the same calls on cpu::Processors.
class MemoryCaches {
 public:
  virtual ~MemoryCaches() = default;
  virtual void memory_changed(cpu::Physical address, std::size_t size) = 0;
  virtual void revoke_direct_access(cpu::Physical first, std::uint64_t size) = 0;
};

// Its pages are numbered by `frame_index`, and one that is all zeros is blank.
class Ram final : public PagedState {
 public:
  static constexpr std::uint64_t kHoleStart = std::uint64_t{3} << 30;
  static constexpr std::uint64_t kHoleEnd = std::uint64_t{4} << 30;

  // `size` is a whole number of pages. Throws InputError if the host refuses.
  explicit Ram(std::uint64_t size);
  ~Ram() override;
  Ram(const Ram&) = delete;
  Ram& operator=(const Ram&) = delete;

  std::uint64_t size() const { return size_; }
  // One or two, in order.
  std::vector<PhysicalRange> ranges() const;
  // Whether all of these bytes are RAM. Any values are safe.
  bool contains(cpu::Physical address, std::uint64_t size = 1) const {
    const std::uint64_t end = address.value() < kHoleEnd ? std::min(size_, kHoleStart) : size_;
    const std::uint64_t first = offset(address);
    return first < end && size <= end - first;
  }

  // These take only addresses in RAM.
  const std::byte* for_reading(cpu::Physical address) const { return host_ + offset(address); }
  // Marks the frame as changed, so the pointer is good to the end of that frame only.
  std::byte* for_writing(cpu::Physical address) {
    written_in_[frame_index(address)] = epoch();
    return host_ + offset(address);
  }
  // Numbers the frames from 0 without a gap, for tables with a row for each.
  std::size_t frame_index(cpu::Physical address) const {
    return offset(address) >> cpu::kPageShift;
  }

  void set_caches(MemoryCaches& caches) { caches_ = &caches; }
  std::uint64_t page_count() const override { return written_in_.size(); }
  ByteView page(std::uint64_t number) override;
  void set_page(std::uint64_t number, ByteView contents) override;
  void visit(cpu::StateVisitor& visitor) { visit_pages(visitor); }

 private:
  static std::uint64_t offset(cpu::Physical address) {
    return address.value() < kHoleEnd ? address.value() : address.value() - (kHoleEnd - kHoleStart);
  }
  std::vector<std::uint64_t> close_epoch(Epoch mark) override;

  std::uint64_t size_;
  std::byte* host_ = nullptr;
  std::vector<Epoch> written_in_;  // by frame; 0 for never
  MemoryCaches* caches_ = nullptr;
};

}  // namespace emulator
