#include "monitors/milestone.h"

#include <utility>

namespace monitors {

Milestone::Milestone(Hardware& hardware, const Kernel& kernel,
                     std::initializer_list<std::string_view> functions,
                     std::function<void()> reached, const Milestone* after)
    : hooks_(hardware) {
  const auto on_entry = [this, after, reached = std::move(reached)](const sva::Instruction&) {
    if ((after == nullptr || after->is_reached()) && std::exchange(is_reached_, 1) == 0 &&
        reached) {
      reached();
    }
  };
  for (const std::string_view function : functions) {
    if (const auto entry = kernel.symbols().find(function)) {
      is_reachable_ = true;
      hooks_.observe({.address = entry, .privilege = sva::Privilege::kKernel}, on_entry);
    }
  }
}

}  // namespace monitors
