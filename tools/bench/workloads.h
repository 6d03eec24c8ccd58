// What `sva-emu bench` can run. Each family of workloads has a file, and a line in `workloads`.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "tools/cases/test_case.h"
#include "tools/files.h"

namespace tools {

// A test case, of which one command is timed. Its expectations check that the work was done.
struct Job {
  TestCase test;
  std::size_t timed_command = 0;
};

// One way to run a job, such as with other policies or devices.
struct Variant {
  std::string name;
  std::function<void(Job&)> apply;
};

struct Workload {
  std::string name;
  // Files and disks that it makes go in the folder, which outlives the runs.
  std::function<Job(double scale, const ScratchFolder&)> prepare;
  // If there are any, it runs only when named, and each is compared with the first. Otherwise it
  // compares the engines, or what --cost names.
  std::vector<Variant> variants = {};
  // In place of both, for a workload that has a table of its own. It runs only when named.
  std::function<std::string(double scale, std::uint64_t repeats)> table = nullptr;
};

std::vector<Workload> workloads();

// For the demo guest, with no policy. `check` succeeds only if the output of `timed` is right.
Job shell_job(const std::string& set_up, const std::string& timed, const std::string& check);
Variant with_policies(const std::vector<PolicyChoice>& policies);

std::vector<Workload> text_workloads();
std::vector<Workload> ghost_workloads();
std::vector<Workload> routing_workloads();
std::vector<Workload> disk_workloads();

}  // namespace tools
