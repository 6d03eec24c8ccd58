// The speed suite's parsing and arithmetic, and its handling of processes. No figure is judged.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <unistd.h>

#include <string>
#include <vector>

#include "emulator/input_error.h"
#include "tools/bench/suite/table.h"
#include "tools/files.h"

namespace tools::suite {
namespace {

using testing::ElementsAre;
using testing::EndsWith;
using testing::HasSubstr;
using testing::IsEmpty;
using Names = std::vector<std::string>;

Progress after(std::string_view console) {
  Progress progress;
  progress.append(console);
  return progress;
}

TEST(SuiteProgress, AMilestoneCountsOnceItsLineIsWhole) {
  Progress progress = after("noise\x1b[0m\r\nunfinished suite: begin fo");
  progress.append("rk");
  EXPECT_FALSE(progress.has_said("begin fork"));
  progress.append("\r\n");
  EXPECT_TRUE(progress.has_said("begin fork"));
  EXPECT_FALSE(progress.has_said("end fork"));
  EXPECT_THAT(progress.other_lines(), ElementsAre("noise\\x1b[0m"));
}

TEST(SuiteProgress, KeepsResultsAndTheFirstFailure) {
  const Progress progress =
      after("suite: correct gpg 12ab\nsuite: wrong pipe\nsuite: wrong exec\n");
  EXPECT_THAT(progress.results(), ElementsAre(testing::Pair("gpg", "12ab")));
  EXPECT_EQ(progress.wrong(), "pipe");
}

TEST(SuiteProgress, OnlyDifferencesThatChangeTheCodeAreNamed) {
  const Progress first = after(
      "suite: features avx2 erms vme\nsuite: mitigation meltdown Mitigation: PTI\n"
      "suite: mitigation srbds Vulnerable\nsuite: mitigation v2 Mitigation: Retpolines; a\n");
  const Progress second = after(
      "suite: features avx2 pcid\nsuite: mitigation meltdown Vulnerable\n"
      "suite: mitigation srbds Unknown\nsuite: mitigation v2 Mitigation: Retpolines; b\n");
  EXPECT_THAT(differences(first, second), ElementsAre("-erms", "+pcid", "meltdown (Vulnerable)"));
  EXPECT_THAT(differences(first, first), IsEmpty());
}

Result took(double first, double second, std::optional<std::uint64_t> overhead = std::nullopt) {
  return {.times = {{"a", {.host = Seconds(first), .guest_cpu = Seconds(1)}},
                    {"b", {.host = Seconds(second), .guest_cpu = Seconds(1)}}},
          .overhead = overhead};
}

TEST(SuiteTable, RatiosAreTakenWithinEachRepeat) {
  // In the second repeat the host is at half speed.
  const std::vector<std::vector<Result>> repeats = {{took(4, 1), took(1, 1, 90'000'000)},
                                                    {took(8, 2), took(1, 4, 120'000'000)},
                                                    {took(4, 1), took(2, 2, 100'000'000)}};
  EXPECT_EQ(speed_table(Names{"qemu", "warm"}, Names{"a", "b"}, repeats, &Times::host),
            "workload        qemu                warm\n"
            "a               4.00 s (4.00-8.00)  4.00x (2.00-8.00)\n"
            "b               1.00 s (1.00-2.00)  0.50x (0.50-1.00)\n"
            "geometric mean  2.00 s (2.00-4.00)  2.00x (1.00-2.00)\n"
            "lowest          -                   0.50x b\n"
            "memory          unknown             120 MB\n");
  EXPECT_THAT(speed_table(Names{"qemu", "warm"}, Names{"a"}, repeats, &Times::guest_cpu),
              HasSubstr("1.00x (1.00-1.00)"));
}

TEST(SuiteGuest, SizesFollowTheScaleAndTheMitigations) {
  const std::vector<Workload> workloads = {{"boot"}, {"a", 100, 1000}, {"b", 1, 1}};
  EXPECT_THAT(told_to_run({}, workloads, Mitigations::kDefault, 0.25).command_line,
              EndsWith("=1 workloads=a:25,b:1"));
  const Guest guest = told_to_run({}, workloads, Mitigations::kOff, 2);
  EXPECT_THAT(guest.command_line, EndsWith(" mitigations=off workloads=a:2000,b:2"));
  EXPECT_THAT(guest.workloads, ElementsAre("a", "b"));
}

TEST(SuiteGuest, AScriptNeedsAPlainNameOfItsOwn) {
  const ScratchFolder folder;
  write_file(folder / "initrd", "");
  const auto add = [&](std::string_view name) {
    write_file(folder / name, "run() { :; }");
    Guest guest = {.kernel = {}, .initrd = folder / "initrd"};
    return add_own(guest, std::vector{folder / name}, {}, folder / "new").at(0).name;
  };
  EXPECT_EQ(add("my-work.sh"), "my-work");
  EXPECT_THAT(read_file(folder / "new"), HasSubstr("suite/workloads/my-work"));
  EXPECT_THROW(add("a,b.sh"), emulator::InputError);
  EXPECT_THROW(add("fork.sh"), emulator::InputError);
}

TEST(SuiteMemory, GuestRamIsTheClosestWritableMapping) {
  const std::string_view smaps =
      "1000-2000 rwxp 0 00:00 0\nSize: 1024 kB\nRss: 1 kB\n"
      "2000-3000 rw-p 0 00:00 0\nSize: 1100 kB\nRss: 2 kB\n"
      "3000-4000 rw-p 0 00:00 0 /a-b\nSize: 1028 kB\nKernelPageSize: 4 kB\nRss: 3 kB\n"
      "4000-5000 rw-p 0 00:00 0\nSize: 1020 kB\nRss: 4 kB\n";
  EXPECT_EQ(resident_in_mapping(smaps, 1 << 20), 3 * 1024);
  EXPECT_EQ(resident_in_mapping(smaps, 1 << 19), std::nullopt);
}

TEST(SuiteProcess, RunsOnlyInItsTurns) {
  const ScratchFolder folder;
  HostProcess process({.words = {"/bin/sh", "-c",
                                 R"(: >"$XDG_CACHE_HOME/ran"; echo out; echo err >&2
                    until [ -e "$XDG_CACHE_HOME/go" ]; do :; done; echo last; exit 5)"},
                       .cache = folder.path()},
                      folder / "messages");
  EXPECT_FALSE(std::filesystem::exists(folder / "ran"));
  std::string output;
  const auto keep = [&](std::string_view text) { return (output += text) == "out\n"; };
  process.run(Seconds(60), keep);
  process.run(Seconds(0.02), keep);
  EXPECT_GE(process.times().host, Seconds(0.02));

  const Times stopped = process.times();
  EXPECT_GT(stopped.guest_cpu, Seconds(0));
  write_file(folder / "go", "");
  usleep(30'000);
  EXPECT_LT((process.times() - stopped).guest_cpu, Seconds(0.005));
  EXPECT_EQ(process.exit_status(), std::nullopt);

  process.run(Seconds(60), keep);
  EXPECT_EQ(output, "out\nlast\n");
  EXPECT_EQ(process.exit_status(), 5);
  EXPECT_EQ(read_file(folder / "messages"), "err\n");
}

}  // namespace
}  // namespace tools::suite
