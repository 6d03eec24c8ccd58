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

constexpr std::array<std::byte, cpu::kPageSize> kZeros = {};

cpu::Physical frame_address(std::size_t index) {
  const std::uint64_t offset = index << cpu::kPageShift;
  return cpu::Physical(offset < Ram::kHoleStart ? offset
                                                : offset + Ram::kHoleEnd - Ram::kHoleStart);
}

}  // namespace

Ram::Ram(std::uint64_t size) : size_(size), written_in_(size >> cpu::kPageShift) {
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

ByteView Ram::page(std::uint64_t number) {
  const ByteView contents(host_ + (number << cpu::kPageShift), cpu::kPageSize);
  const bool blank =
      written_in_[number] == 0 || std::memcmp(contents.data(), kZeros.data(), kZeros.size()) == 0;
  return blank ? ByteView() : contents;
}

// Code is dropped only between the first and the last byte that differ.
void Ram::set_page(std::uint64_t number, ByteView contents) {
  const ByteView fresh = contents.empty() ? kZeros : contents;
  const cpu::Physical address = frame_address(number);
  const ByteView old =
      written_in_[number] == 0 ? kZeros : ByteView(for_reading(address), fresh.size());
  if (std::memcmp(old.data(), fresh.data(), fresh.size()) == 0) {
    return;
  }
  const std::size_t first = std::ranges::mismatch(old, fresh).in1 - old.begin();
  const std::size_t end =
      old.rend() - std::mismatch(old.rbegin(), old.rend(), fresh.rbegin()).first;
  std::memcpy(for_writing(address), fresh.data(), fresh.size());
  if (caches_ != nullptr) {
    caches_->memory_changed(address + first, end - first);
  }
}

std::vector<std::uint64_t> Ram::close_epoch(Epoch mark) {
  if (caches_ != nullptr) {
    // A standing grant would let the next write go unmarked.
    caches_->revoke_direct_access(cpu::Physical(0), ranges().back().end().value());
  }
  std::vector<std::uint64_t> changed;
  for (std::uint64_t number = 0; number < written_in_.size(); ++number) {
    if (written_in_[number] > mark) {
      changed.push_back(number);
    }
  }
  return changed;
}

}  // namespace emulator
