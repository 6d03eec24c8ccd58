// Postmark on a virtio disk, for the cost of vetting DMA.
#include <fmt/core.h>

#include <algorithm>
#include <cstdint>
#include <filesystem>
#include <string>

#include "tools/bench/workloads.h"

namespace tools {
namespace {

// Mounted so that every change goes to the disk. The page cache would otherwise hide nearly all.
Job postmark(double scale, const ScratchFolder& folder) {
  constexpr std::uintmax_t kDiskSize = std::uintmax_t{64} << 20;
  const auto transactions = std::max<std::uint64_t>(1, static_cast<std::uint64_t>(4000 * scale));
  const std::filesystem::path disk = folder / "postmark.img";
  write_file(disk, "");
  std::filesystem::resize_file(disk, kDiskSize);
  Job job = shell_job(
      "mke2fs -b 4096 /dev/vda >/dev/null && mount -t ext4 -o sync /dev/vda /mnt && cd /mnt",
      fmt::format(R"(printf 'set transactions {}\nrun\nquit\n' | postmark >/tmp/report 2>&1)",
                  transactions),
      fmt::format("grep -q ' written ' /tmp/report && ! grep -q Error /tmp/report && "
                  "test $(awk '{{ print $5 }}' /sys/block/vda/stat) -gt {}",
                  transactions));
  job.test.settings.machine.disks = {disk};
  return job;
}

Variant with_vtd(const Variant& variant) {
  return {variant.name + "+VT-d", [variant](Job& job) {
            variant.apply(job);
            job.test.settings.machine.iommu = true;
            job.test.settings.machine.command_line += " intel_iommu=on";
          }};
}

}  // namespace

std::vector<Workload> disk_workloads() {
  const Variant plain = with_policies({});
  const Variant vetted = with_policies({{.name = "iommu", .named = true}});
  return {{"postmark", postmark, {plain, vetted}},
          {"postmark-vtd", postmark, {with_vtd(plain), with_vtd(vetted)}}};
}

}  // namespace tools
