// Names the process that a CPU is running.
#pragma once

#include <cstdint>
#include <optional>

#include "monitors/kernel.h"

namespace monitors::linux_guest {

class Tasks {
 public:
  explicit Tasks(const Kernel& kernel);

  // For a kernel without types: finds the fields by what the first three tasks hold. Call it at the
  // end of the trusted boot, while process 1 runs.
  void infer_layout(const AddressSpace& space, const cpu::Registers& registers);
  std::optional<sva::Process> current(const AddressSpace& space,
                                      const cpu::Registers& registers) const;

  std::optional<sva::Virtual> task_on(const AddressSpace& space,
                                      const cpu::Registers& registers) const;
  // Of the pointer to it, in each per-CPU area.
  std::optional<std::uint64_t> task_offset() const { return current_task_; }

  void visit(sva::StateVisitor& visitor) { visitor.field("task layout", layout_); }

 private:
  // Offsets in task_struct; zero while unknown.
  struct Layout {
    std::uint64_t pid = 0;
    std::uint64_t name = 0;
  };

  const Kernel& kernel_;
  std::optional<std::uint64_t> current_task_;  // in the per-CPU area
  Layout layout_;
};

}  // namespace monitors::linux_guest
