#include "cpu-model/check.h"

#include <execinfo.h>
#include <unistd.h>

#include <array>
#include <cstdio>
#include <cstdlib>

namespace cpu {

void check_failed(const char* claim, std::source_location where) {
  std::fprintf(stderr, "sva-emu: internal error at %s:%u: expected that %s\n", where.file_name(),
               where.line(), claim);
  std::array<void*, 64> frames{};
  backtrace_symbols_fd(frames.data(), backtrace(frames.data(), frames.size()), STDERR_FILENO);
  std::abort();
}

}  // namespace cpu
