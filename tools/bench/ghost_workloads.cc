// What ghost memory costs stock programs: each runs with no policy, and then under --protect.
#include <fmt/core.h>

#include <algorithm>
#include <cstdint>

#include "tools/bench/workloads.h"

namespace tools {
namespace {

struct Commands {
  std::string set_up, timed, check;
};

// `tree` is one of the demo guest's trees of programs, or empty. `size` is what scale 1 stands for.
Workload ghosted(const std::string& name, const std::string& program, const std::string& tree,
                 double size, Commands (*commands)(std::uint64_t size)) {
  const auto prepare = [=](double scale, const ScratchFolder& /*folder*/) {
    const auto [set_up, timed, check] =
        commands(static_cast<std::uint64_t>(std::max(1.0, size * scale)));
    Job job = shell_job(set_up, timed, check);
    if (!tree.empty()) add_folder("/", demo_guest_folder() / "programs" / tree, job.test);
    return job;
  };
  const auto protect_program = [=](Job& job) {
    protect(job.test.settings, std::vector{parse_protected(program)});
  };
  return {name, prepare, {with_policies({}), {"ghost", protect_program}}};
}

std::string make_input(std::uint64_t bytes) {
  return fmt::format("cd /tmp && sample-text {} >input", bytes);
}

Commands bzip2(std::uint64_t bytes) {
  return {make_input(bytes), "bzip2 <input >packed && bzip2 -d <packed >output",
          "cmp input output"};
}

Commands gpg(std::uint64_t bytes) {
  const std::string gpg =
      "gpg -q --batch --no-autostart --pinentry-mode loopback --passphrase x --s2k-count 65536";
  return {make_input(bytes), fmt::format("{0} -c <input >sealed && {0} -d <sealed >output", gpg),
          "cmp input output"};
}

// As in Virtual Ghost, the client fetches a file from a server that is not protected.
Commands ssh(std::uint64_t bytes) {
  return {
      make_input(bytes) + " && ssh-keygen -q -t ed25519 -N '' -f key && start-ssh-server key.pub",
      "ssh -n -i key localhost cat /tmp/input >output", "cmp input output"};
}

// BusyBox checks the order.
Commands sort(std::uint64_t bytes) {
  return {make_input(bytes) + " && fold -w 24 input >lines",
          "gnu-sort --parallel=4 -S 256M -o output lines",
          "sort -c output && test $(wc -w <lines) = $(wc -w <output)"};
}

// Our own program, which does little but fork, signal and remap. It checks its own blocks.
Commands threads(std::uint64_t rounds) {
  return {"cd /tmp", fmt::format("ghost-threads 4 16 {} >output", rounds), "grep -q sum output"};
}

}  // namespace

std::vector<Workload> ghost_workloads() {
  return {ghosted("ghost-bzip2", "/bin/bzip2", "", 16e6, bzip2),
          ghosted("ghost-gpg", "/bin/gpg", "gpg", 24e6, gpg),
          ghosted("ghost-ssh", "/bin/ssh", "ssh", 32e6, ssh),
          ghosted("ghost-sort", "/bin/gnu-sort", "sort", 12e6, sort),
          ghosted("ghost-threads", "/bin/ghost-threads", "ghost", 100, threads)};
}

}  // namespace tools
