#include "tools/bench/workloads.h"

#include <fmt/core.h>

#include <algorithm>
#include <iterator>

#include "tools/bench/hypervisor_table.h"
#include "tools/bench/integrity_table.h"
#include "tools/bench/side_channel_table.h"
#include "tools/bench/suite/store_probe.h"

namespace tools {

std::vector<Workload> workloads() {
  const std::vector<std::vector<Workload>> families = {
      text_workloads(),
      ghost_workloads(),
      routing_workloads(),
      disk_workloads(),
      {{.name = "integrity", .prepare = nullptr, .table = integrity_table}},
      {{.name = "hypervisor", .prepare = nullptr, .table = hypervisor_table}},
      {{.name = "side-channel", .prepare = nullptr, .table = side_channel_table}},
      {{.name = "store-probe", .prepare = nullptr, .table = suite::store_probe_table}},
  };
  std::vector<Workload> all;
  for (const std::vector<Workload>& family : families) {
    std::ranges::copy(family, std::back_inserter(all));
  }
  return all;
}

Job shell_job(const std::string& set_up, const std::string& timed, const std::string& check) {
  Job job = {
      .test = {.settings = {.seed = 1, .log = {}},
               .commands = {set_up, timed, fmt::format("test $? = 0 && {} && echo correct", check)},
               .expect = {.output = {"\ncorrect\n"}}},
      .timed_command = 1};
  use_demo_guest(job.test.settings);
  return job;
}

Variant with_policies(const std::vector<PolicyChoice>& policies) {
  return {names_of(policies), [policies](Job& job) { job.test.settings.policies = policies; }};
}

}  // namespace tools
