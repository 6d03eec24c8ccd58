// Debian's own programs, on made-up prose in a RAM file system.
#include <fmt/core.h>

#include <cstdint>

#include "tools/bench/workloads.h"

namespace tools {
namespace {

// The file `input` holds that many bytes of sample text.
Workload on_text(const std::string& name, double input_bytes, const std::string& timed,
                 const std::string& check) {
  return {name, [=](double scale, const ScratchFolder& /*folder*/) {
            const auto bytes = static_cast<std::uint64_t>(input_bytes * scale);
            return shell_job(fmt::format("cd /tmp && sample-text {} >input", bytes), timed,
                             fmt::format("test $(stat -c %s input) = {} && {}", bytes, check));
          }};
}

}  // namespace

std::vector<Workload> text_workloads() {
  return {
      on_text("bzip2", 18e6, "/bin/bzip2 -9 <input >output", "/bin/bzip2 -d <output | cmp - input"),
      // Eight passes keep the check, by BusyBox's separate implementation, short.
      on_text("sha256sum", 12e6,
              "/bin/sha256sum input input input input input input input input >output",
              "test $(grep -cxF \"$(busybox sha256sum input)\" output) = 8"),
      // A million reads and a million writes.
      on_text("syscalls", 16e6, "dd if=input of=output bs=16 2>/dev/null", "cmp input output")};
}

}  // namespace tools
