#include "tools/bench/suite/guest.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>

#include "emulator/input_error.h"
#include "tools/cases/case_run.h"
#include "tools/files.h"
#include "tools/output.h"
#include "tools/text.h"

namespace tools::suite {
namespace {

namespace fs = std::filesystem;
using emulator::InputError;

// QEMU's clocks run on between its turns, so the kernel must not take a long gap for a fault.
constexpr std::string_view kCommandLine =
    "console=ttyS0,115200 quiet panic=-1 tsc=reliable nosoftlockup "
    "rcupdate.rcu_cpu_stall_suppress=1";
constexpr std::size_t kLongestCommandLine = 2047;
constexpr double kOwnSize = 100;

Workload own_workload(const fs::path& script, std::span<const Workload> earlier) {
  const std::string name = script.stem();
  if (name.empty() || name.front() == '-' ||
      name.find_first_not_of("abcdefghijklmnopqrstuvwxyz0123456789-_") != std::string::npos) {
    throw InputError(
        fmt::format("{} names a workload, so it may have only small letters, digits, - and _",
                    script.string()));
  }
  if (std::ranges::count(built_in_workloads(), name, &Workload::name) != 0 ||
      std::ranges::count(earlier, name, &Workload::name) != 0) {
    throw InputError(fmt::format("there is already a workload '{}'", name));
  }
  return {name, kOwnSize, kOwnSize};
}

}  // namespace

std::string_view name_of(Mitigations mitigations) {
  return mitigations == Mitigations::kOff ? "mitigations=off" : "default mitigations";
}

// Each takes QEMU about a second, but for the boot and the compiler, which cannot be made smaller.
std::vector<Workload> built_in_workloads() {
  return {{std::string(kBoot)},
          {"null-call", 36'000, 600'000},
          {"open-close", 7'000, 25'000},
          {"mmap", 2'700, 5'500},
          {"page-fault", 12'000, 30'000},
          {"signal", 7'500, 40'000},
          {"fork", 270, 400},
          {"exec", 20, 27},
          {"select", 15'000, 35'000},
          {"pipe", 3'500, 6'500},
          {"context-switch", 800, 1'300},
          {"create-delete", 1'900, 5'500},
          {"postmark", 100, 500},
          {"bzip2", 650'000, 650'000},
          {"gpg", 1'300'000, 1'300'000},
          {"compiler", 1, 1},
          {"python", 6, 6},
          {"web-server", 140, 230},
          {"ssh-copy", 1'400'000, 1'500'000},
          {"floating-point", 130, 130}};
}

fs::path guest_folder() {
  return demo_guest_folder().parent_path() / "suite";
}

Guest stock_guest() {
  Guest guest = {.kernel = demo_guest_folder() / "vmlinuz", .initrd = guest_folder() / "initrd"};
  const fs::path build = guest_folder().parent_path().parent_path();
  if (!fs::exists(guest.initrd) && fs::exists(build / "config.status")) {
    say("building the suite's guest");
    const std::string make =
        fmt::format("make -s -C {} bench-guest >&2", for_shell(build.string()));
    if (std::system(make.c_str()) != 0) throw InputError("`make bench-guest` failed");
  }
  if (!fs::exists(guest.initrd)) {
    throw InputError(
        fmt::format("the suite's guest is not in {}; `make bench-guest install` adds it",
                    guest_folder().string()));
  }
  return guest;
}

std::vector<Workload> add_own(Guest& guest, std::span<const fs::path> scripts,
                              std::span<const fs::path> folders, const fs::path& new_initrd) {
  std::vector<Workload> own;
  TestCase additions;
  for (const fs::path& script : scripts) {
    require_readable_file(script);
    own.push_back(own_workload(script, own));
    additions.files.emplace("/suite/workloads/" + own.back().name, script);
  }
  for (const fs::path& folder : folders) add_folder("/", folder, additions);
  if (additions.files.empty()) return own;
  std::string contents = read_file(guest.initrd);
  append_files(contents, files_of(additions));
  write_file(guest.initrd = new_initrd, contents);
  return own;
}

Guest told_to_run(Guest guest, std::span<const Workload> workloads, Mitigations mitigations,
                  double scale) {
  const bool is_off = mitigations == Mitigations::kOff;
  std::vector<std::string> sized;
  for (const Workload& workload : workloads) {
    if (workload.name == kBoot) continue;
    const double size = scale * (is_off ? workload.size_unmitigated : workload.size);
    sized.push_back(fmt::format("{}:{}", workload.name, std::max(1LL, std::llround(size))));
    guest.workloads.push_back(workload.name);
  }
  guest.command_line = fmt::format("{}{} workloads={}", kCommandLine,
                                   is_off ? " mitigations=off" : "", join(sized, ","));
  if (guest.command_line.size() > kLongestCommandLine) {
    throw InputError("the workloads' names do not fit on the kernel's command line");
  }
  return guest;
}

}  // namespace tools::suite
