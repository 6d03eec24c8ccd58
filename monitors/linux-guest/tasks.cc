#include "monitors/linux-guest/tasks.h"

#include <array>
#include <utility>

#include "monitors/guest_os.h"

namespace monitors::linux_guest {
namespace {

constexpr std::size_t kNameSize = 16;
constexpr std::uint64_t kSearchedTaskSize = 8192;

std::uint64_t offset_or_zero(const Kernel& kernel, std::string_view structure,
                             std::string_view field) {
  return kernel.field(structure, field).value_or(Field()).offset;
}

std::optional<std::uint64_t> find_current_task(const Kernel& kernel) {
  if (const auto hot = kernel.symbols().find("pcpu_hot")) {  // from Linux 6.2
    return hot->value() + offset_or_zero(kernel, "pcpu_hot", "current_task");
  }
  const auto current = kernel.symbols().find("current_task");
  return current ? std::optional(current->value()) : std::nullopt;
}

}  // namespace

Tasks::Tasks(const Kernel& kernel)
    : kernel_(kernel),
      current_task_(find_current_task(kernel)),
      // tgid is what user space calls the pid.
      layout_{.pid = offset_or_zero(kernel, "task_struct", "tgid"),
              .name = offset_or_zero(kernel, "task_struct", "comm")} {}

void Tasks::infer_layout(const AddressSpace& space, const cpu::Registers& registers) {
  const auto idle = kernel_.symbols().find("init_task");
  const auto init = task_on(space, registers);
  const auto pointer = kernel_.symbols().find("kthreadd_task");
  const auto kthreadd = pointer ? space.read<sva::Virtual>(*pointer) : std::nullopt;
  if (!idle || !init || !kthreadd) {
    return;
  }
  // The thread's number, and then the process's.
  using Ids = std::array<std::int32_t, 2>;
  for (std::uint64_t offset = 0; offset < kSearchedTaskSize; offset += sizeof(std::int32_t)) {
    if (layout_.pid == 0 && space.read<Ids>(*kthreadd + offset) == Ids{2, 2} &&
        space.read<Ids>(*init + offset) == Ids{1, 1} && space.read<Ids>(*idle + offset) == Ids{}) {
      layout_.pid = offset + sizeof(std::int32_t);
    }
    if (layout_.name == 0 && space.read_text(*idle + offset, 7) == "swapper") {
      layout_.name = offset;
    }
  }
}

std::optional<sva::Process> Tasks::current(const AddressSpace& space,
                                           const cpu::Registers& registers) const {
  const auto task = task_on(space, registers);
  if (!task || layout_.pid == 0 || layout_.name == 0) {
    return std::nullopt;
  }
  const auto pid = space.read<std::int32_t>(*task + layout_.pid);
  auto name = space.read_text(*task + layout_.name, kNameSize);
  if (!pid || !name) {
    return std::nullopt;
  }
  return sva::Process{.pid = *pid, .name = std::move(*name)};
}

std::optional<sva::Virtual> Tasks::task_on(const AddressSpace& space,
                                           const cpu::Registers& registers) const {
  return current_task_ ? space.read<sva::Virtual>(per_cpu_area(registers) + *current_task_)
                       : std::nullopt;
}

}  // namespace monitors::linux_guest
