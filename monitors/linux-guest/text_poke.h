// Follows Linux's one routine for changing its own code after boot. Jump labels, static calls,
// ftrace, kprobes and lock prefixes all end in __text_poke, which maps the target at poking_addr in
// an address space of its own, switches to it with interrupts off, writes, and switches back.
//
// A write is the routine's only if it is to the bytes that the routine was asked for, at their
// place in that mapping, from its stack, on the CPU that switched, before that CPU switches back.
// Who asked, and for which new bytes, is not examined.
#pragma once

#include <cstdint>

#include "monitors/hooks.h"
#include "monitors/kernel.h"

namespace monitors::linux_guest {

class TextPoke {
 public:
  TextPoke(Hardware& hardware, const Kernel& kernel);  // may throw sva::CannotArm

  // During the trusted boot, and never again. May throw sva::CannotArm.
  void learn_mapping(const AddressSpace& space);
  void follow();
  void stop_following() { hooks_.clear(); }
  bool is_writing(const sva::MemoryAccess& write) const;

  void visit(sva::StateVisitor& visitor);

 private:
  enum class Phase : std::uint32_t { kIdle, kAsked, kMapped };
  // The kernel's text_mutex allows one at a time.
  struct Request {
    Phase phase = Phase::kIdle;
    std::uint32_t cpu = 0;  // once mapped: until then the thread may migrate
    sva::PhysicalRange bytes = {};
    sva::VirtualRange stack = {};
  };

  void on_entry(const sva::Instruction& entry);
  void on_cr3_write(const sva::Instruction& write);

  Hardware& hardware_;
  const Kernel& kernel_;
  sva::VirtualRange code_;
  sva::Virtual routine_;
  unsigned address_argument_;
  unsigned size_argument_;
  sva::Physical mapping_root_;
  sva::Virtual mapping_;
  Request request_;
  Hooks hooks_;
};

}  // namespace monitors::linux_guest
