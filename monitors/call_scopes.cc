#include "monitors/call_scopes.h"

#include <algorithm>
#include <utility>

namespace monitors {
namespace {

// Calls that never return, and made-up return addresses, must not pile up.
constexpr std::size_t kMaxCalls = 256;
constexpr std::size_t kMaxReturnAddresses = 256;
// Less than the distance to any frame on a neighbouring stack.
constexpr std::uint64_t kMaxDepth = 8192;

}  // namespace

sva::Virtual return_address_at(const Hardware& hardware, const sva::Instruction& entry) {
  return AddressSpace(hardware, hardware.registers(entry.cpu))
      .read<sva::Virtual>(sva::Virtual(entry.registers[sva::kRsp]))
      .value_or(sva::Virtual());
}

CallScopes::CallScopes(Hardware& hardware, std::function<void(const Call&)> returned)
    : hardware_(hardware), returned_(std::move(returned)), hooks_(hardware) {}

void CallScopes::follow(sva::Virtual function, std::uint64_t tag) {
  hooks_.observe({.address = function, .privilege = sva::Privilege::kKernel},
                 [this, tag](const sva::Instruction& entry) { on_entry(entry, tag); });
}

std::vector<std::uint64_t> CallScopes::around(sva::Virtual stack_pointer) const {
  std::vector<std::uint64_t> tags;
  for (auto call = calls_.rbegin(); call != calls_.rend(); ++call) {
    if (call->slot - stack_pointer < kMaxDepth) {
      tags.push_back(call->tag);
    }
  }
  return tags;
}

void CallScopes::visit(sva::StateVisitor& visitor) {
  visitor.field("calls", calls_);
  visitor.field("return addresses", return_addresses_);
  for (const sva::Virtual address : return_addresses_) {
    await(address);
  }
}

void CallScopes::on_entry(const sva::Instruction& entry, std::uint64_t tag) {
  const Call call = {.tag = tag,
                     .slot = sva::Virtual(entry.registers[sva::kRsp]),
                     .return_address = return_address_at(hardware_, entry),
                     .argument = sva::Virtual(entry.argument(0))};
  // Whatever was deeper on this stack is over.
  std::erase_if(calls_, [&](const Call& old) { return call.slot - old.slot < kMaxDepth; });
  if (in_upper_half(call.return_address) && await(call.return_address)) {
    if (calls_.size() == kMaxCalls) {
      calls_.erase(calls_.begin());
    }
    calls_.push_back(call);
  }
}

void CallScopes::on_return(const sva::Instruction& instruction) {
  const sva::Virtual slot(instruction.registers[sva::kRsp] - sizeof(sva::Virtual));
  const auto call = std::ranges::find(calls_, slot, &Call::slot);
  if (call != calls_.end() && call->return_address == instruction.address) {
    const Call ended = *call;
    calls_.erase(call);
    if (returned_) {
      returned_(ended);
    }
  }
}

bool CallScopes::await(sva::Virtual return_address) {
  if (std::ranges::count(return_addresses_, return_address) == 0) {
    if (return_addresses_.size() >= kMaxReturnAddresses) {
      return false;
    }
    return_addresses_.push_back(return_address);
  }
  if (probed_.insert(return_address).second) {
    hooks_.observe({.address = return_address, .privilege = sva::Privilege::kKernel},
                   [this](const sva::Instruction& instruction) { on_return(instruction); });
  }
  return true;
}

}  // namespace monitors
