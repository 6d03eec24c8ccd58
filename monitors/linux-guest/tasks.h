// Names the process that a CPU is running. The guest can falsify the answer.
#pragma once

#include <cstdint>
#include <optional>

#include "monitors/linux-guest/kernel.h"

namespace monitors::linux_guest {

class Tasks {
 public:
  explicit Tasks(const Kernel& kernel);  // may throw UnsupportedKernel

  std::optional<sva::Process> current(const AddressSpace& space,
                                      const cpu::Registers& registers) const;

 private:
  std::uint64_t current_task_;  // in the per-CPU area
  std::uint64_t pid_;
  std::uint64_t name_;
};

}  // namespace monitors::linux_guest
