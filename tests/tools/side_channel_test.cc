// The policy side-channel on Linux, beyond its demos.
#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <string>
#include <vector>

#include "tests/tools/product.h"
#include "tools/debugger/heat_maps.h"
#include "tools/text.h"

namespace tools {
namespace {

constexpr std::array kChannels = {"accessed-bits", "page-faults",  "write-faults",
                                  "prime-probe",   "flush-reload", "swapping"};
constexpr std::string_view kSecret = "0123456776543210";
constexpr std::string_view kOtherSecret = "5555201736666142";

class SideChannel : public ProductTest {
 protected:
  // On the demos' machine. Gives what the guest printed.
  std::string run(std::string_view policy, std::string_view commands, std::string_view expect,
                  std::string_view program = "channel-victim") const {
    expect_status(0, "ln -sfn \"$(dirname \"$(readlink initrd)\")/programs/channels\" tree");
    write("case.toml", fmt::format(R"(
      policies = ["{0}"]
      protect = ["/bin/{3}"]
      cache = "default"
      commands = ["insmod /modules/channel_spy.ko", "{1}"]
      files = {{ "/bin/{3}" = "tree/bin/{3}" }}
      {2})",
                                   policy, commands, expect, program));
    expect_status(0, "sva-emu test case.toml --log sva-emu.db");
    return expect_status(0, "sva-emu replay sva-emu.db").out;
  }

  std::string watch(std::string_view policy, std::string_view secret) const {
    return run(policy,
               fmt::format("swap-out; for channel in {}; do channel-victim $channel {} && "
                           "cat /proc/channel-view; done",
                           fmt::join(kChannels, " "), secret),
               policy == "ghost" ? "expect.exit = 0" : "expect.violations = [{ rule = 'trace' }]");
  }

  // In each round: the module's scores, every entry of the victim's page tables, the addresses of
  // its faults in their order, and the TSC.
  static std::vector<std::string> view(const std::string& console, std::string_view channel) {
    std::vector<std::string> lines = split(console, '\n');
    std::erase_if(lines, [&](const std::string& line) {
      return !line.starts_with(fmt::format("view {}:", channel));
    });
    EXPECT_EQ(lines.size(), kSecret.size()) << channel << console;
    return lines;
  }
};

TEST_F(SideChannel, UnderGhostAloneEachChannelShowsEachDigit) {
  for (const std::string_view secret : {kSecret, kOtherSecret}) {
    const std::string console = watch("ghost", secret);
    for (const char* channel : kChannels) {
      std::string digits;
      for (const std::string& line : view(console, channel)) {
        const std::size_t first = line.find("scores ") + 7;
        std::vector<std::string> scores;
        for (std::size_t i = 0; i < 8; ++i) scores.push_back(line.substr(first + (2 * i), 2));
        digits += std::to_string(std::ranges::max_element(scores) - scores.begin());
      }
      EXPECT_EQ(digits, secret) << channel;
    }
  }
}

TEST_F(SideChannel, TheKernelsViewIsTheSameForTwoSecretsAndAfterASnapshot) {
  const std::string one = watch("side-channel", kSecret);
  const std::string other = watch("side-channel", kOtherSecret);
  for (const char* channel : kChannels) EXPECT_EQ(view(one, channel), view(other, channel));
  EXPECT_EQ(sql("SELECT count(DISTINCT detail) FROM violations"), "2");

  // The first violation comes while the victim's pages are being asked for.
  expect_status(0, fmt::format("sva-emu replay sva-emu.db --engine interp --to-instruction {} "
                               "--save middle.snap",
                               sql("SELECT min(instruction) + 100 FROM violations")));
  const std::string rest = expect_status(1, "sva-emu --restore middle.snap --log rest.db").out;
  EXPECT_EQ(view(rest, kChannels.back()), view(one, kChannels.back()));
}

TEST_F(SideChannel, AProgramDoesNotRunWithoutAllOfItsPages) {
  run("side-channel", "channel-victim refusal 1; echo status $?",
      "expect.output = 'status 139'\n"
      "expect.violations = [{ policy = 'side-channel', rule = 'withheld', action = 'denied' }]");
  EXPECT_EQ(sql("SELECT detail FROM violations"),
            "the kernel would not map a page of the program's");
}

TEST_F(SideChannel, AProgramThatDoesNotFitInMemoryIsStopped) {
  run("side-channel",
      "swap-out; truncate -s 32M /swap/more; losetup /dev/loop1 /swap/more; mkswap /dev/loop1; "
      "swapon /dev/loop1; echo 8M >/sys/fs/cgroup/swapped/memory.high; random-access 1; "
      "echo status $?",
      "expect.output = 'status 139'\nexpect.violations = [{ rule = 'withheld' }]", "random-access");
  EXPECT_CONTAINS(sql("SELECT detail FROM violations"), "mapped at once");
}

TEST_F(SideChannel, AnHonestRefusalIsNoViolationUntilThePageIsUsed) {
  run("side-channel",
      "(ulimit -S -s 300; page-edges stack); page-edges failure; page-edges file; echo status $?",
      "expect.output = ['stack worked', 'failure worked', 'page is there', 'status 139']\n"
      "expect.violations = [{ rule = 'withheld' }]",
      "page-edges");
  EXPECT_EQ(sql("SELECT detail, count FROM violations"),
            "the program faulted on a page that the kernel had not mapped|1");
}

// Only that it runs and checks its output: no figure is judged.
TEST_F(SideChannel, TheBenchmarkRuns) {
  EXPECT_CONTAINS(
      expect_status(0, "sva-emu bench --workload side-channel --scale 0.01 --repeats 1").out,
      "\ncompiler      + both ");
}

TEST_F(SideChannel, TheReportDrawsAChannelBeforeAndAfter) {
  for (const char* policy : {"ghost", "side-channel"}) {
    run(policy, "channel-victim flush-reload", "expect.exit = 0");
  }
  expect_status(0, "sva-emu report sva-emu.db -o page.html");
  const std::string page = read("page.html");
  EXPECT_CONTAINS(page, "<h3>flush-reload</h3>");
  EXPECT_CONTAINS(page, ">Run 1</a> <span class=\"soft\">ghost<");
  EXPECT_CONTAINS(page, ">Run 2</a> <span class=\"soft\">ghost,side-channel<");
  EXPECT_EQ(expect_status(0, "grep -o '<td style=\"--heat' page.html | wc -l").out, "128\n");
}

TEST_F(SideChannel, RefusesACacheThatCannotBe) {
  const std::string run = "sva-emu --kernel kernels/hello.elf --cache ";
  expect_refusal(run + "8", "SIZE,WAYS");
  expect_refusal(run + "8M,2", "from 8 to 64");
  expect_refusal(run + "6M,16", "power of two");
  expect_status(0, run + "6M,12");
}

TEST(HeatMaps, TakeOnlyWholeTablesAndKeepTheirTitlesText) {
  using namespace debugger;  // NOLINT(google-build-using-namespace)
  const std::vector<HeatMap> maps = heat_maps_in(
      "heat map: empty\nheat map: ragged\n| 1 2\n| 3\nheat map: words\n| 1 x\n"
      "heat map: huge\n| 99999999999\nheat map: <b>\r\n|  4 0\r\n|  1 2\r\nthe end\n| 5 6\n");
  ASSERT_EQ(maps.size(), 1);
  EXPECT_EQ(maps[0].rows, (std::vector<std::vector<std::uint32_t>>{{4, 0}, {1, 2}}));
  const std::string html = heat_map_section({{{.run = 1, .policies = "ghost", .maps = maps}}});
  EXPECT_CONTAINS(html, "<h3>&lt;b&gt;</h3>");
  EXPECT_CONTAINS(html, "--heat:25%\">1");
}

}  // namespace
}  // namespace tools
