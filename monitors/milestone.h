// Notices the first time that the kernel enters one of some functions.
#pragma once

#include <cstdint>
#include <functional>
#include <initializer_list>
#include <string_view>

#include "monitors/hooks.h"
#include "monitors/kernel.h"

namespace monitors {

class Milestone {
 public:
  // Functions that the kernel lacks are passed over. With `after`, only entries count that come
  // once that milestone is reached.
  Milestone(Hardware& hardware, const Kernel& kernel,
            std::initializer_list<std::string_view> functions,
            std::function<void()> reached = nullptr, const Milestone* after = nullptr);

  bool is_reachable() const { return is_reachable_; }
  bool is_reached() const { return is_reached_ != 0; }
  void visit(sva::StateVisitor& visitor) { visitor.field("reached", is_reached_); }

 private:
  bool is_reachable_ = false;
  std::uint8_t is_reached_ = 0;
  Hooks hooks_;
};

}  // namespace monitors
