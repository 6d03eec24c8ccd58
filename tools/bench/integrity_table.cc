#include "tools/bench/integrity_table.h"

#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <random>
#include <stdexcept>
#include <vector>

#include "emulator/sha256.h"
#include "tools/bench/sample.h"
#include "tools/cases/judge.h"
#include "tools/integrity/allowlist.h"
#include "tools/output.h"
#include "tools/text.h"

namespace tools {
namespace {

namespace fs = std::filesystem;

struct FileSet {
  std::string_view name;
  unsigned count;
  double mebibytes;
  std::string_view device;
};

constexpr std::array<FileSet, 2> kSets = {{{"large", 5, 100, "vda"}, {"small", 20, 1, "vdb"}}};

// For each set, the first access and the next 99.
using Columns = std::array<double, 2 * kSets.size()>;

struct System {
  std::string_view name;
  bool has_ima;
  bool has_policy;
  Columns in_paper;  // the medians of its lines 6 to 9, in seconds
};

// The last shows how far two measurements of the same work differ.
enum SystemIndex : std::uint8_t { kNeither, kPolicy, kIma, kBoth, kNeitherAgain };
constexpr std::array<System, 5> kSystems = {{{"neither", false, false, {1, 29, 2, 89}},
                                             {"integrity", false, true, {47, 30, 3, 95}},
                                             {"guest's IMA", true, false, {840, 28, 19, 83}},
                                             {"both", true, true, {907, 30, 21, 95}},
                                             {"neither again", false, false, {1, 29, 2, 89}}}};

constexpr std::string_view kRow = "{:<21}{:<21}{:<21}{:<21}{}\n";
constexpr std::size_t kFirstTimedCommand = 3;

// Each set is on a disk of its own, so that its first access finds nothing in the page cache.
fs::path make_disk(const FileSet& set, double scale, const ScratchFolder& folder,
                   std::string& allowlist) {
  const ScratchFolder files;
  std::mt19937_64 random(set.count);
  std::vector<std::uint64_t> words(std::llround(std::ceil(set.mebibytes * scale * (1U << 17U))));
  for (unsigned number = 0; number < set.count; ++number) {
    std::ranges::generate(words, std::ref(random));
    const emulator::ByteView contents = std::as_bytes(std::span(words));
    write_file(files / std::to_string(number), emulator::as_text(contents));
    allowlist += allowlist_line(emulator::Sha256::of(contents), set.name);
  }
  fs::path disk = folder / set.name;
  write_file(disk, emulator::as_text(*emulator::make_share_image(files.path())));
  return disk;
}

TestCase case_for(const System& system, const std::vector<fs::path>& disks,
                  const fs::path& allowlist, std::uint64_t rounds) {
  TestCase test = {
      .settings = {.log = {}, .record = false},
      .commands = {
          "set -e; mount -t securityfs none /sys/kernel/security; "
          "access() { for _ in $(seq $2); do for f in $1; do use-file map $f; done; done; }",
          system.has_ima ? "echo measure func=MMAP_CHECK mask=MAY_EXEC "
                           ">/sys/kernel/security/ima/policy"
                         : ":",
          // So that the JIT has met the work in every system.
          fmt::format("access /bin/bzip2 {}", 10 * rounds)}};
  unsigned files = 0;
  for (const FileSet& set : kSets) {
    test.commands[0] +=
        fmt::format("; mkdir /{0}; mount -rt iso9660 /dev/{1} /{0}", set.name, set.device);
    test.commands.push_back(fmt::format("access '/{}/*' 1", set.name));
    test.commands.push_back(fmt::format("access '/{}/*' {}", set.name, rounds));
    files += set.count;
  }
  test.commands.emplace_back(
      "echo IMA measured $(grep -cE ' /(large|small)/' /sys/kernel/security/ima/ascii*ments) "
      "files");
  test.expect.output = {fmt::format("IMA measured {} files", system.has_ima ? files : 0)};
  test.settings.machine.disks = disks;
  use_demo_guest(test.settings);
  if (system.has_policy) {
    apply({.allowlists = {demo_guest_folder() / "allowlist", allowlist}}, test.settings);
  }
  return test;
}

Columns time_columns(const System& system, const TestCase& test, const CaseRun& run) {
  if (const Failures failures = judge(test, test.expect, run); !failures.empty()) {
    print(explain(failures, run));
    throw std::runtime_error(fmt::format("integrity went wrong with {}", system.name));
  }
  Columns seconds = {};
  for (std::size_t i = 0; i < seconds.size(); ++i) {
    seconds.at(i) = (start_of_command(run, kFirstTimedCommand + i + 1).cpu_time -
                     start_of_command(run, kFirstTimedCommand + i).cpu_time)
                        .count();
  }
  return seconds;
}

using Times = std::array<std::vector<Columns>, kSystems.size()>;

// `cell(column)` gives each.
std::string row_of(std::string_view name, const auto& cell) {
  return fmt::format(kRow, name, cell(0), cell(1), cell(2), cell(3));
}

std::string time_row(const Times& times, std::size_t system) {
  return row_of(kSystems.at(system).name, [&](std::size_t column) {
    std::vector<double> values;
    for (const Columns& repeat : times.at(system)) values.push_back(repeat.at(column));
    return fmt::format("{:.2f} s [{} s]", median(values), kSystems.at(system).in_paper.at(column));
  });
}

// Within each repeat.
std::string ratio_rows(const Times& times, SystemIndex above, SystemIndex below,
                       std::string_view name) {
  const auto ratios = [&](std::size_t column) {
    std::vector<double> values;
    for (std::size_t i = 0; i < times.at(above).size(); ++i) {
      values.push_back(times.at(above)[i].at(column) / times.at(below)[i].at(column));
    }
    return values;
  };
  const auto middle = [&](std::size_t column) {
    return fmt::format(
        "{:.3f}x [{:.2f}x]", median(ratios(column)),
        kSystems.at(above).in_paper.at(column) / kSystems.at(below).in_paper.at(column));
  };
  const auto range = [&](std::size_t column) {
    const auto [lowest, highest] = std::ranges::minmax(ratios(column));
    return fmt::format("({:.3f}-{:.3f})", lowest, highest);
  };
  return row_of(name, middle) + row_of("", range);
}

}  // namespace

std::string integrity_table(double scale, std::uint64_t repeats) {
  const ScratchFolder folder;
  std::string allowlist;
  std::vector<fs::path> disks;
  disks.reserve(kSets.size());
  for (const FileSet& set : kSets) disks.push_back(make_disk(set, scale, folder, allowlist));
  write_file(folder / "allowlist", allowlist);
  const auto rounds = static_cast<std::uint64_t>(std::ceil(99 * scale));

  std::vector<TestCase> tests;
  tests.reserve(kSystems.size());
  for (const System& system : kSystems) {
    tests.push_back(case_for(system, disks, folder / "allowlist", rounds));
  }
  Times times;
  for (std::uint64_t repeat = 1; repeat <= repeats; ++repeat) {
    // Where a guest happens to put things moves its speed by as much as the policy does.
    for (TestCase& test : tests) test.settings.seed = repeat;
    const std::vector<CaseRun> runs = run_cases_by_turns(tests);
    for (std::size_t index = 0; index < kSystems.size(); ++index) {
      const System& system = kSystems.at(index);
      const Columns& seconds =
          times.at(index).emplace_back(time_columns(system, tests[index], runs[index]));
      say(fmt::format("integrity, {} of {}, {}: {:.3f} s, {:.3f} s, {:.3f} s, {:.3f} s", repeat,
                      repeats, system.name, seconds[0], seconds[1], seconds[2], seconds[3]));
    }
  }

  std::string table = row_of("measured by", [&](std::size_t column) {
    const FileSet& set = kSets.at(column / 2);
    return column % 2 == 0 ? fmt::format("{} x {:g} MiB, first", set.count, set.mebibytes * scale)
                           : fmt::format("next {}", rounds);
  });
  for (const SystemIndex system : {kNeither, kPolicy, kIma, kBoth})
    table += time_row(times, system);
  return table + "\n" + ratio_rows(times, kPolicy, kNeither, "integrity / neither") +
         ratio_rows(times, kPolicy, kIma, "integrity / IMA") +
         ratio_rows(times, kBoth, kIma, "both / IMA") +
         ratio_rows(times, kNeitherAgain, kNeither, "neither / itself") +
         fmt::format(
             "\nMedian CPU time of the guest's thread in {} at scale {}, on the JIT. In brackets, "
             "the paper's; in parentheses, the lowest and highest.\n",
             counted(repeats, "repeat"), scale);
}

}  // namespace tools
