#include "cpu-model/jit/stencils/arena.h"

#include <sys/mman.h>

#include <cerrno>
#include <system_error>
#include <utility>

#include "cpu-model/check.h"

namespace cpu {
namespace {

std::byte* map_low(std::size_t size, Arena::Use use) {
  const int rights = PROT_READ | PROT_WRITE | (use == Arena::Use::kCode ? PROT_EXEC : 0);
  void* start =
      mmap(nullptr, size, rights, MAP_PRIVATE | MAP_ANONYMOUS | MAP_32BIT | MAP_NORESERVE, -1, 0);
  if (start == MAP_FAILED) {
    throw std::system_error(errno, std::generic_category(),
                            "no memory for compiled code (--engine interp needs none)");
  }
  madvise(start, size, MADV_HUGEPAGE);
  return static_cast<std::byte*>(start);
}

}  // namespace

Arena::Arena(std::size_t size, Use use) : size_(size), start_(map_low(size, use)), top_(start_) {}

Arena::~Arena() {
  munmap(start_, size_);
}

std::byte* Arena::take(std::size_t size, std::size_t alignment) {
  const std::size_t padding = -used() & (alignment - 1);
  check(has_room(padding + size), "the arena has room");
  top_ += padding;
  return std::exchange(top_, top_ + size);
}

}  // namespace cpu
