#include "monitors/linux-guest/stacks.h"

#include <cstdint>

namespace monitors::linux_guest {
namespace {

constexpr std::size_t kMostThreads = 1U << 16;

sva::Virtual follow(const AddressSpace& space, sva::Virtual pointer) {
  return space.read<sva::Virtual>(pointer).value_or(sva::Virtual());
}

// Adds the structures whose `link` is on the ring, but for `head`.
void add_ring(const AddressSpace& space, sva::Virtual head, std::uint64_t link,
              std::vector<sva::Virtual>& found) {
  for (sva::Virtual next = follow(space, head);
       next != head && in_upper_half(next) && found.size() < kMostThreads;
       next = follow(space, next)) {
    found.push_back(next - link);
  }
}

std::vector<sva::Virtual> all_threads(const Kernel& kernel, const AddressSpace& space,
                                      unsigned cpus) {
  const std::uint64_t process_link = kernel.offset("task_struct", "tasks");
  const std::uint64_t thread_link = kernel.offset("task_struct", "thread_node");
  const std::uint64_t shared = kernel.offset("task_struct", "signal");
  const std::uint64_t thread_head = kernel.offset("signal_struct", "thread_head");
  std::vector<sva::Virtual> threads = {kernel.symbol("init_task")};
  std::vector<sva::Virtual> processes;
  add_ring(space, threads.front() + process_link, process_link, processes);
  for (const sva::Virtual process : processes) {
    add_ring(space, follow(space, process + shared) + thread_head, thread_link, threads);
  }
  // The other processors' idle threads are on no list.
  const auto idle = kernel.symbols().find("idle_threads");
  const auto areas = kernel.symbols().find("__per_cpu_offset");
  for (unsigned cpu = 1; idle && areas && cpu < cpus; ++cpu) {
    threads.push_back(
        follow(space, follow(space, *areas + (cpu * sizeof(sva::Virtual))) + idle->value()));
  }
  return threads;
}

}  // namespace

std::vector<sva::Virtual> stacks_of_threads(const Kernel& kernel, const AddressSpace& space,
                                            unsigned cpus) {
  const std::uint64_t lowest = kernel.offset("task_struct", "stack");
  const std::uint64_t saved = kernel.offset("task_struct", "thread.sp");
  const auto on_cpu = kernel.field("task_struct", "on_cpu");
  std::vector<sva::Virtual> stacks;
  for (const sva::Virtual thread : all_threads(kernel, space, cpus)) {
    // A running thread may be on an interrupt stack, and what it saved last is out of date.
    const bool may_run = !on_cpu || space.read<std::uint8_t>(thread + on_cpu->offset) != 0;
    stacks.push_back(follow(space, thread + (may_run ? lowest : saved)));
  }
  return stacks;
}

}  // namespace monitors::linux_guest
