#include "monitors/frames/mapped_runs.h"

#include <algorithm>

namespace monitors {

std::vector<MappedRun> mapped_runs(const AddressSpace& space, sva::VirtualRange range) {
  constexpr std::uint64_t kMaxSize = std::uint64_t{1} << 30;
  constexpr std::uint64_t kTableSpan = 512 * sva::kPageSize;
  const std::uint64_t size = std::min(range.size, kMaxSize) + range.first.page_offset();
  std::vector<MappedRun> runs;
  for (std::uint64_t offset = 0; offset < size; offset += sva::kPageSize) {
    const sva::Virtual page = range.first.page() + offset;
    const auto rights = space.rights(page);
    if (!rights) {
      offset +=
          space.has_tables_for(page) ? 0 : (~page.value() % kTableSpan) & ~(sva::kPageSize - 1);
      continue;
    }
    if (runs.empty() || runs.back().rights != *rights ||
        runs.back().bytes.first + runs.back().bytes.size != page) {
      runs.push_back({.bytes = {.first = page, .size = 0}, .rights = *rights});
    }
    runs.back().bytes.size += sva::kPageSize;
  }
  return runs;
}

std::vector<MappedRun> runs_of_module(const AddressSpace& space, sva::VirtualRange range) {
  constexpr std::size_t kMaxRuns = 16;
  std::vector<MappedRun> runs = mapped_runs(space, range);
  runs.resize(std::min(runs.size(), kMaxRuns));
  return runs;
}

}  // namespace monitors
