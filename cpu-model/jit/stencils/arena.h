// Memory for stitched code and what it refers to. It lies in the lowest 2 GB, so that every
// address in it fits a 32-bit hole.
#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>

namespace cpu {

class Arena {
 public:
  enum class Use : std::uint8_t { kCode, kData };

  Arena(std::size_t size, Use use);
  Arena(const Arena&) = delete;
  Arena& operator=(const Arena&) = delete;
  ~Arena();

  std::byte* top() const { return top_; }
  std::size_t used() const { return top_ - start_; }
  bool has_room(std::size_t size) const { return size <= size_ - used(); }
  std::byte* take(std::size_t size, std::size_t alignment = 1);
  // Gives back all from there on.
  void rewind(std::byte* top) { top_ = top; }
  void clear() { top_ = start_; }

 private:
  std::size_t size_;
  std::byte* start_;
  std::byte* top_;
};

inline std::int64_t number_of(const void* address) {
  return std::bit_cast<std::int64_t>(address);
}

}  // namespace cpu
