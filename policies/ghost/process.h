// Protected processes, and what is kept of their threads while the kernel has them.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "policies/ghost/image.h"
#include "policies/ghost/open_buffers.h"
#include "policies/ghost/space.h"
#include "policies/ghost/written_bytes.h"
#include "sva/programs.h"

namespace policies::ghost {

struct Call : sva::SystemCall {
  Call();

  sva::Owner child = sva::Owner::kNobody;  // of a fork, until the kernel has made it
  sva::ThreadName spawned = sva::ThreadName::kUnknown;
  std::vector<sva::Virtual> missing_pages;  // that describe it, and could not be read
  std::uint64_t decodings = 0;
  sva::VirtualRange moving;       // where the pages of a remap wait for its result
  sva::VirtualRange lent_before;  // the loan that it replaces
  std::vector<sva::VirtualRange> pinned;
  std::uint64_t pins_resolved = 0;

  void visit(sva::StateVisitor& visitor);
};

// Not on its declaration, or each would first be filled with zeros.
inline Call::Call() = default;

// An interrupted register in a signal's frame.
struct FrameWord {
  std::uint64_t index = 0;  // in sva::FramePlaces
  sva::Virtual place;
  std::uint64_t value = 0;
};

// A thread that is in the kernel.
struct Waiting {
  struct VectorsToCome {};

  Waiting() : vectors() {}
  explicit Waiting(VectorsToCome /*unused*/) {}

  sva::ThreadRegisters registers = {};
  sva::VectorRegisters vectors;
  sva::GeneralRegisters shown = {};  // what the kernel has in their place
  std::uint64_t scratch = 0;         // a bit for each of those that it may change
  std::optional<Call> call;
  OpenBuffers buffers = {};
  // All that the kernel has written where a signal frame may go, and so all that it can read there.
  WrittenBytes frame_bytes = {};
  sva::Virtual frame = {};  // of the handler that runs meanwhile
  std::vector<FrameWord> in_frame = {};
  std::vector<FrameWord> changed = {};  // by handlers

  bool lends_stack() const { return call && call->effect.has(sva::CallEffect::kLendsStack); }
  void visit(sva::StateVisitor& visitor);
};

struct Thread {
  std::optional<Waiting> waiting = {};    // none while it runs
  std::vector<Waiting> interrupted = {};  // by signal handlers, the oldest first
  std::optional<Call> broken_off = {};
  sva::VirtualRange signal_stack = {};
  sva::VirtualRange exit_word = {};
  std::uint64_t exit_value = 0;
  std::array<sva::Virtual, 3> robust_lists = {};
  std::array<sva::VirtualRange, sva::CallEffect::kMostLoans> loans = {};
  bool shares_files = true;
  // Others have been told that it is done with its stack, so it may never run again.
  bool has_ended = false;

  void visit(sva::StateVisitor& visitor);
};

inline constexpr std::uint64_t kRecordsInThread = 64;

struct Handler {
  static constexpr std::uint64_t kAnySignal = 0;

  sva::Virtual function = {};
  std::uint64_t signal = kAnySignal;
  sva::Virtual returns_to = {};
  std::uint64_t is_on_signal_stack = 0;

  bool operator==(const Handler&) const = default;
};

// What a fork copies, beside the memory.
struct Inheritance {
  // A signal may be on its way to a handler that has been replaced, so none is forgotten.
  std::vector<Handler> handlers;
  std::vector<std::uint64_t> random_descriptors;
  std::optional<sva::VirtualRange> heap;
  Image image;

  // False if there are too many.
  bool permit(const Handler& handler);

  void visit(sva::StateVisitor& visitor);
};

struct Process : Inheritance {
  Space space;
  std::map<sva::ThreadName, Thread> threads;
  bool is_new = false;  // forked, and not yet run
  // False only if no waiting call has missing pages. It only saves looking, so no snapshot keeps
  // it.
  bool may_miss_pages = true;

  // Null if there is none.
  Thread* find(sva::ThreadName name) {
    const auto found = threads.find(name);
    return found == threads.end() ? nullptr : &found->second;
  }

  void visit(sva::StateVisitor& visitor);
};

class Processes {
 public:
  struct Running {
    std::uint64_t owner = 0;
    sva::ThreadName thread = sva::ThreadName::kUnknown;
  };

  bool empty() const { return all_.empty(); }
  std::map<sva::Owner, Process>& all() { return all_; }
  // Of all that they hold, each some tens of bytes.
  std::uint64_t record_count() const;
  // Each gives null if there is none.
  const Process* find(sva::Owner owner) const {
    if (owner == recent_.owner) return recent_.process;
    const auto found = all_.find(owner);
    return found == all_.end() ? nullptr : &found->second;
  }
  Process* find(sva::Owner owner) { return const_cast<Process*>(std::as_const(*this).find(owner)); }
  Process* with_root(sva::Physical root) {
    if (root == recent_.root && recent_.process != nullptr) return recent_.process;
    const auto found = by_root_.find(root);
    if (found == by_root_.end()) return nullptr;
    recent_ = {.owner = found->second->space.owner, .root = root, .process = found->second};
    return found->second;
  }

  Process& add();
  void give_root(Process& process, sva::Physical root);
  // Its memory must have been released.
  void erase(Process& process);

  // It outlasts a process that the kernel says has ended, whose registers are still to be hidden.
  Running& running(unsigned cpu) { return running_.at(cpu); }
  const Running& running(unsigned cpu) const { return running_.at(cpu); }
  Process* running_on(unsigned cpu) { return find(static_cast<sva::Owner>(running(cpu).owner)); }

  void visit(sva::StateVisitor& visitor, sva::Programs& programs);

 private:
  static constexpr std::size_t kMostCpus = 64;

  std::map<sva::Owner, Process> all_;
  std::map<sva::Physical, Process*> by_root_;
  // The last that was found by its root, which most questions are about.
  struct Recent {
    sva::Owner owner = sva::Owner::kNobody;
    sva::Physical root = {};
    Process* process = nullptr;
  } recent_;
  std::array<Running, kMostCpus> running_ = {};
  std::uint32_t owners_used_ = 0;
};

}  // namespace policies::ghost
