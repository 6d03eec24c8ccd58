#include "monitors/linux-guest/tasks.h"

#include <utility>

namespace monitors::linux_guest {
namespace {

constexpr std::size_t kNameSize = 16;

std::uint64_t find_current_task(const Kernel& kernel) {
  if (const auto hot = kernel.symbols().find("pcpu_hot")) {  // from Linux 6.2
    return hot->value() + kernel.offset("pcpu_hot", "current_task");
  }
  return kernel.symbol("current_task").value();
}

// SWAPGS puts it in GS on the way into the kernel, but not in the first instruction.
sva::Virtual per_cpu_area(const cpu::Registers& registers) {
  const sva::Virtual active(registers.gs_base.value());
  return registers.privilege_level == 0 && in_upper_half(active)
             ? active
             : sva::Virtual(registers.kernel_gs_base.value());
}

}  // namespace

Tasks::Tasks(const Kernel& kernel)
    : current_task_(find_current_task(kernel)),
      pid_(kernel.offset("task_struct", "tgid")),  // what user space calls the pid
      name_(kernel.offset("task_struct", "comm")) {}

std::optional<sva::Process> Tasks::current(const AddressSpace& space,
                                           const cpu::Registers& registers) const {
  const auto task = space.read<sva::Virtual>(per_cpu_area(registers) + current_task_);
  if (!task) {
    return std::nullopt;
  }
  const auto pid = space.read<std::int32_t>(*task + pid_);
  auto name = space.read_text(*task + name_, kNameSize);
  if (!pid || !name) {
    return std::nullopt;
  }
  return sva::Process{.pid = *pid, .name = std::move(*name)};
}

}  // namespace monitors::linux_guest
