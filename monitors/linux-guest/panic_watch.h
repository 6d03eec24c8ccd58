// Notices a kernel panic, late enough for its message and backtrace to be on the console: when
// panic() comes back from flushing them.
#pragma once

#include <functional>

#include "monitors/hooks.h"
#include "monitors/kernel.h"

namespace monitors::linux_guest {

class PanicWatch {
 public:
  PanicWatch(Hardware& hardware, const Kernel& kernel, std::function<void()> panicked);

  void visit(sva::StateVisitor& visitor);

 private:
  void on_flush(const sva::Instruction& entry);
  void await();

  Hardware& hardware_;
  std::function<void()> panicked_;
  sva::Virtual return_address_;  // zero until the flush begins
  std::optional<sva::Virtual> flush_;
  Hooks hooks_;
};

}  // namespace monitors::linux_guest
