// Knows which calls of some kernel functions are under way, from each entry until it returns.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <set>
#include <vector>

#include "monitors/hooks.h"
#include "sva/policy.h"

namespace monitors {

class CallScopes {
 public:
  struct Call {
    std::uint64_t tag;
    sva::Virtual slot;  // on the stack, where its return address is
    sva::Virtual return_address;
    sva::Virtual argument;  // the first
  };

  explicit CallScopes(Hardware& hardware, std::function<void(const Call&)> returned = nullptr);

  void follow(sva::Virtual function, std::uint64_t tag);
  // The tags of the calls that this stack pointer is within, from the innermost.
  std::vector<std::uint64_t> around(sva::Virtual stack_pointer) const;

  void visit(sva::StateVisitor& visitor);

 private:
  void on_entry(const sva::Instruction& entry, std::uint64_t tag);
  void on_return(const sva::Instruction& instruction);
  bool await(sva::Virtual return_address);

  Hardware& hardware_;
  std::function<void(const Call&)> returned_;
  std::vector<Call> calls_;                     // the oldest first
  std::vector<sva::Virtual> return_addresses_;  // all that were seen
  std::set<sva::Virtual> probed_;               // the same, but a snapshot takes none away
  Hooks hooks_;
};

// At a function's first instruction. Zero if the stack cannot be read.
sva::Virtual return_address_at(const Hardware& hardware, const sva::Instruction& entry);

}  // namespace monitors
