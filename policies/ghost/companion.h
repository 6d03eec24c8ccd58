// How a second policy builds on ghost: what it is told, and what it may use.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>

#include "sva/programs.h"

namespace policies::ghost {

class Contexts;
class Frames;
class Memory;
class Processes;
struct Process;
struct Space;
struct Waiting;

class Companion {
 public:
  virtual ~Companion() = default;

  // A new program's stack may grow over `room`, and has these pages so far.
  virtual void on_stack(Space& /*space*/, sva::VirtualRange /*room*/, sva::VirtualRange /*used*/) {}
  // Of the program or its loader, with its flags in the ELF file.
  virtual void on_segment(Space& /*space*/, sva::VirtualRange /*pages*/, std::uint32_t /*flags*/) {}
  // Through libghost.
  virtual void on_allocation(Space& /*space*/, sva::VirtualRange /*pages*/) {}
  // What the program is given for the call that it has waited in.
  virtual void on_result(Process& /*process*/, const Waiting& /*waiting*/,
                         const sva::CallResult& /*result*/) {}

  // Each is told as Memory does it.
  virtual void on_unmap(Space& /*space*/, sva::VirtualRange /*pages*/) {}
  virtual void on_move(Space& /*space*/, sva::VirtualRange /*pages*/, sva::Virtual /*to*/) {}
  virtual void on_fork(Space& /*parent*/, Space& /*child*/) {}
  virtual void on_release(Space& /*space*/) {}
  // The kernel has gained cause to copy these, until the program next writes them.
  virtual void on_cause_to_copy(Space& /*space*/, sva::VirtualRange /*pages*/) {}
  // The page is no longer in the clear.
  virtual void on_seal(Space& /*space*/, sva::Virtual /*page*/) {}
};

// Each of the two fills in its own half for as long as it is armed.
struct CompanionSlot {
  struct Ghost {
    sva::Programs& programs;
    Processes& processes;
    Frames& frames;
    Memory& memory;
    Contexts& contexts;
  };

  std::optional<Ghost> ghost;
  Companion* companion = nullptr;
};

// What Programs::keeper is, when that is ghost.
class CompanionHost {
 public:
  virtual std::shared_ptr<CompanionSlot> companion_slot() = 0;

 protected:
  ~CompanionHost() = default;
};

}  // namespace policies::ghost
