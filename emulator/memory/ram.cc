#include "emulator/memory/ram.h"

#include <fmt/core.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <span>

#include "cpu-model/check.h"
#include "emulator/input_error.h"

namespace emulator {
namespace {

constexpr std::uint8_t kEverWritten = 1;
constexpr std::uint8_t kDirty = 2;
constexpr std::uint64_t kEndOfFrames = ~std::uint64_t{0};

bool is_all_zeros(const std::byte* page) {
  static constexpr std::array<std::byte, cpu::kPageSize> kZeros = {};
  return std::memcmp(page, kZeros.data(), kZeros.size()) == 0;
}

cpu::Physical frame_address(std::size_t index) {
  const std::uint64_t offset = index << cpu::kPageShift;
  return cpu::Physical(offset < Ram::kHoleStart ? offset
                                                : offset + Ram::kHoleEnd - Ram::kHoleStart);
}

}  // namespace

Ram::Ram(std::uint64_t size) : size_(size), frame_flags_(size >> cpu::kPageShift) {
  cpu::check(size > 0 && size % cpu::kPageSize == 0, "RAM is a whole number of pages");
  void* mapping = mmap(nullptr, size, PROT_READ | PROT_WRITE,
                       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping == MAP_FAILED) {
    throw InputError(fmt::format("the host refused {} MiB of memory for the guest", size >> 20));
  }
  host_ = static_cast<std::byte*>(mapping);
  // Only advice: it spares the host's TLB, and memory is then taken 2 MiB at a time.
  madvise(mapping, size, MADV_HUGEPAGE);
}

Ram::~Ram() {
  munmap(host_, size_);
}

std::vector<PhysicalRange> Ram::ranges() const {
  if (size_ <= kHoleStart) {
    return {{cpu::Physical(0), size_}};
  }
  return {{cpu::Physical(0), kHoleStart}, {cpu::Physical(kHoleEnd), size_ - kHoleStart}};
}

bool Ram::contains(cpu::Physical address, std::uint64_t size) const {
  const std::uint64_t end = address.value() < kHoleEnd ? std::min(size_, kHoleStart) : size_;
  const std::uint64_t first = offset(address);
  return first < end && size <= end - first;
}

std::byte* Ram::for_writing(cpu::Physical address) {
  frame_flags_[frame_index(address)] = kEverWritten | kDirty;
  return host_ + offset(address);
}

std::vector<cpu::Physical> Ram::take_dirty_frames() {
  std::vector<cpu::Physical> dirty;
  for (std::size_t index = 0; index < frame_flags_.size(); ++index) {
    if ((frame_flags_[index] & kDirty) != 0) {
      frame_flags_[index] &= ~kDirty;
      dirty.push_back(frame_address(index));
    }
  }
  return dirty;
}

void Ram::visit(cpu::StateVisitor& visitor) {
  if (visitor.loading()) {
    load(visitor);
  } else {
    save(visitor);
  }
}

void Ram::save(cpu::StateVisitor& visitor) {
  for (std::uint64_t index = 0; index < frame_flags_.size(); ++index) {
    std::byte* page = host_ + (index << cpu::kPageShift);
    if ((frame_flags_[index] & kEverWritten) != 0 && !is_all_zeros(page)) {
      visitor.field("frame", index);
      visitor.bytes("contents", {page, cpu::kPageSize});
    }
  }
  std::uint64_t end = kEndOfFrames;
  visitor.field("frame", end);
}

void Ram::load(cpu::StateVisitor& visitor) {
  cpu::check(madvise(host_, size_, MADV_DONTNEED) == 0, "RAM can be given back to the host");
  for (std::uint8_t& flags : frame_flags_) {
    flags = flags == 0 ? 0 : kDirty;
  }
  for (;;) {
    std::uint64_t index = 0;
    visitor.field("frame", index);
    if (index == kEndOfFrames) {
      return;
    }
    if (index >= frame_flags_.size()) {
      throw InputError("the saved state holds memory that this machine does not have");
    }
    visitor.bytes("contents", {for_writing(frame_address(index)), cpu::kPageSize});
  }
}

}  // namespace emulator
