#include "monitors/linux-guest/panic_watch.h"

#include <utility>

namespace monitors::linux_guest {

PanicWatch::PanicWatch(Hardware& hardware, const Kernel& kernel, std::function<void()> panicked)
    : hardware_(hardware), panicked_(std::move(panicked)), hooks_(hardware) {
  if (const auto flush = kernel.symbols().find("console_flush_on_panic")) {
    hooks_.observe({.address = flush, .privilege = sva::Privilege::kKernel},
                   [this](const sva::Instruction& entry) { on_flush(entry); });
  }
}

void PanicWatch::visit(sva::StateVisitor& visitor) {
  visitor.field("panic return", return_address_);
  if (visitor.loading() && return_address_ != sva::Virtual()) {
    await_return();
  }
}

void PanicWatch::on_flush(const sva::Instruction& entry) {
  const AddressSpace space(hardware_, hardware_.registers(entry.cpu));
  hooks_.clear();
  return_address_ =
      space.read<sva::Virtual>(sva::Virtual(entry.registers[sva::kRsp])).value_or(sva::Virtual());
  if (return_address_ == sva::Virtual()) {
    panicked_();
  } else {
    await_return();
  }
}

void PanicWatch::await_return() {
  hooks_.observe({.address = return_address_, .privilege = sva::Privilege::kKernel},
                 [this](const sva::Instruction&) { panicked_(); });
}

}  // namespace monitors::linux_guest
