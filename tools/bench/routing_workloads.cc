// What routing costs, as the Proxos paper measures it: its Table 3, and its copy over ssh.
#include <fmt/core.h>

#include <algorithm>
#include <array>
#include <cstdint>

#include "tools/bench/sample.h"
#include "tools/bench/statistics.h"
#include "tools/bench/workloads.h"
#include "tools/cases/case_routing.h"
#include "tools/routing/request.h"
#include "tools/text.h"

namespace tools {
namespace {

namespace fs = std::filesystem;

// With the paper's microseconds on Linux and on Proxos.
struct Kind {
  const char* name;
  double count;
  double plain;
  double routed;
};

constexpr auto kKinds = std::to_array<Kind>({{"null", 800e3, 0.37, 12.88},
                                             {"fstat", 200e3, 0.57, 14.28},
                                             {"stat", 200e3, 8.76, 25.98},
                                             {"open-close", 100e3, 14.57, 47.18},
                                             {"read", 600e3, 0.45, 13.51},
                                             {"write", 600e3, 0.42, 13.24}});

fs::path programs() {
  return demo_guest_folder() / "programs";
}

std::uint64_t scaled(double size, double scale) {
  return static_cast<std::uint64_t>(std::max(1.0, size * scale));
}

// No policy; the program pinned in ghost memory; and routed too.
std::vector<Variant> variants(const std::string& tree, const std::string& program,
                              const std::string& routes) {
  const auto pin = [=](Job& job) {
    const std::string copy = programs() / tree / fs::path(program).relative_path();
    protect(job.test.settings, std::vector{parse_protected(program + "=" + copy)});
  };
  const auto route = [=](Job& job) {
    pin(job);
    RunSettings settings = job.test.settings;
    use_routes(read_routes(programs() / "routes" / routes), settings);
    job.test = with_routing(job.test, settings);
    job.test.settings = settings;
  };
  return {with_policies({}), {"ghost", pin}, {"routing", route}};
}

// Each kind is timed once it has been compiled. A run with no calls shows what starting takes,
// which LMbench leaves out too.
enum Run : std::uint8_t { kWarming, kEmpty, kTimed, kRunsOfKind };

Job calls_job(double scale) {
  Job job = shell_job("true", "true", "true");
  job.test.commands.clear();
  job.test.expect.output.clear();
  for (const Kind& kind : kKinds) {
    for (const std::uint64_t count :
         {scaled(kind.count / 2, scale), std::uint64_t{0}, scaled(kind.count, scale)}) {
      job.test.commands.push_back(fmt::format("call-latency {} {}", kind.name, count));
      job.test.expect.output.push_back(fmt::format("{} done", kind.name));
    }
  }
  add_folder("/", programs() / "routing", job.test);
  return job;
}

std::string calls_table(double scale, std::uint64_t repeats) {
  constexpr std::string_view kRow = "{:<12}{:>10}{:>10}{:>10}  {:<20}{:<20}{}\n";
  const std::vector<Variant> ways = variants("routing", "/bin/call-latency", "calls.routes");
  std::vector<std::vector<Sample>> rounds;
  while (rounds.size() < repeats)
    rounds.push_back(measure("routing-calls", calls_job(scale), ways));

  std::string table =
      fmt::format(kRow, "call", "none", "ghost", "routing", "over none", "over ghost", "the paper");
  for (std::size_t row = 0; row < kKinds.size(); ++row) {
    const Kind& kind = kKinds.at(row);
    const auto microseconds = [&](std::size_t way) {
      std::vector<double> times;
      for (const std::vector<Sample>& round : rounds) {
        const CaseRun& run = round[way].run;
        const auto time_taken = [&](Run which) {
          const std::size_t command = (kRunsOfKind * row) + which;
          return start_of_command(run, command + 1).cpu_time -
                 start_of_command(run, command).cpu_time;
        };
        const Seconds time = time_taken(kTimed) - time_taken(kEmpty);
        times.push_back(time.count() * 1e6 / static_cast<double>(scaled(kind.count, scale)));
      }
      return times;
    };
    const auto time_of = [&](std::size_t way) {
      return fmt::format("{:.2f} us", median(microseconds(way)));
    };
    const auto ratio_to = [&](std::size_t way) {
      std::vector<double> ratios = microseconds(2);
      std::ranges::transform(ratios, microseconds(way), ratios.begin(), std::divides());
      const auto [lowest, highest] = std::ranges::minmax(ratios);
      return fmt::format("{:.2f}x ({:.2f}-{:.2f})", median(ratios), lowest, highest);
    };
    table += fmt::format(kRow, kind.name, time_of(0), time_of(1), time_of(2), ratio_to(0),
                         ratio_to(1), fmt::format("{:.1f}x", kind.routed / kind.plain));
  }
  return fmt::format(
      "{}\nCPU time of the guest's thread for each call: median (lowest-highest) of {} at scale "
      "{}.\n",
      table, counted(repeats, "repeat"), scale);
}

// The server is the protected one, and logging in is timed too.
Job copy_job(double scale, const ScratchFolder& /*folder*/) {
  Job job = shell_job(fmt::format("cd /tmp && sample-text {} >input && start-sshd && log-in true",
                                  scaled(32e6, scale)),
                      "log-in cat /tmp/input >output", "cmp input output");
  add_folder("/", programs() / "sshd", job.test);
  return job;
}

}  // namespace

std::vector<Workload> routing_workloads() {
  return {{.name = "routing-calls", .prepare = nullptr, .table = calls_table},
          {.name = "routing-ssh",
           .prepare = copy_job,
           .variants = variants("sshd", "/sbin/sshd", "ssh.routes")}};
}

}  // namespace tools
