#include "tests/cpu-model/differential/host.h"

#include <sys/mman.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "tests/cpu-model/differential/layout.h"

namespace differential {
namespace {

std::byte* map_arena() {
  void* mapped =
      mmap(reinterpret_cast<void*>(kArena), kArenaSize, PROT_READ | PROT_WRITE | PROT_EXEC,
           MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
  if (mapped == MAP_FAILED) throw std::system_error(errno, std::generic_category(), "mmap");
  return static_cast<std::byte*>(mapped);
}

}  // namespace

bool host_can_run_programs() {
  return __builtin_cpu_supports("x86-64-v3") && __builtin_cpu_supports("adx") &&
         __builtin_cpu_supports("aes") && __builtin_cpu_supports("pclmul");
}

Arena run_on_host(const Arena& arena) {
  static std::byte* const memory = map_arena();
  std::ranges::copy(arena, memory);
  reinterpret_cast<void (*)()>(kDriver)();
  return {memory, memory + kArenaSize};
}

}  // namespace differential
