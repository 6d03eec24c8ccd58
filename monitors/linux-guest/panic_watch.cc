#include "monitors/linux-guest/panic_watch.h"

#include <utility>

namespace monitors::linux_guest {

PanicWatch::PanicWatch(Hardware& hardware, const Kernel& kernel, std::function<void()> panicked)
    : hardware_(hardware),
      panicked_(std::move(panicked)),
      flush_(kernel.symbols().find("console_flush_on_panic")),
      hooks_(hardware) {
  await();
}

void PanicWatch::visit(sva::StateVisitor& visitor) {
  const sva::Virtual before = return_address_;
  visitor.field("panic return", return_address_);
  if (return_address_ != before) {
    await();
  }
}

void PanicWatch::on_flush(const sva::Instruction& entry) {
  const AddressSpace space(hardware_, hardware_.registers(entry.cpu));
  return_address_ =
      space.read<sva::Virtual>(sva::Virtual(entry.registers[sva::kRsp])).value_or(sva::Virtual());
  if (return_address_ == sva::Virtual()) {
    panicked_();
  } else {
    await();
  }
}

void PanicWatch::await() {
  hooks_.clear();
  if (return_address_ != sva::Virtual()) {
    hooks_.observe({.address = return_address_, .privilege = sva::Privilege::kKernel},
                   [this](const sva::Instruction&) { panicked_(); });
  } else if (flush_) {
    hooks_.observe({.address = flush_, .privilege = sva::Privilege::kKernel},
                   [this](const sva::Instruction& entry) { on_flush(entry); });
  }
}

}  // namespace monitors::linux_guest
