// Hides a protected thread's registers while it is in the kernel, and lets it go on only from where
// it was, or in one of its own signal handlers.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "policies/ghost/calls.h"
#include "policies/ghost/memory.h"
#include "policies/ghost/process.h"
#include "policies/ghost/routed_calls.h"

namespace policies::ghost {

class Contexts {
 public:
  Contexts(sva::Context& context, Processes& processes, Memory& memory, Calls& calls)
      : context_(context),
        programs_(context.programs()),
        conventions_(programs_.conventions()),
        processes_(processes),
        memory_(memory),
        calls_(calls) {}

  RoutedCalls& routed() { return routed_; }

  void on_kernel_entry(const sva::KernelEntry& entry);
  // The CPU has just come to user mode in this process's address space.
  void on_user_return(Process& process);
  // The thread that is running becomes the process's, with the registers that it has.
  void run_as(Process& process, sva::ThreadName thread) {
    run_as(process, thread, process.threads[thread]);
  }
  // The running thread is about to enter the kernel by SYSCALL, though it has run none. The kernel
  // is shown this call, which can name no ghost memory. To the thread it is an interrupt.
  void send_on_errand(const sva::GeneralRegisters& call) {
    errand_ = {.own = programs_.registers(), .call = call};
  }

 private:
  struct Errand {
    sva::ThreadRegisters own;
    sva::GeneralRegisters call;
  };
  struct Outcome {
    sva::Virtual place;
    sva::CallResult result;
  };

  void run_as(Process& process, sva::ThreadName thread, Thread& record);
  // Gives what the kernel may see of them. The vector registers are hidden at once.
  sva::ThreadRegisters take_registers(const sva::KernelEntry& entry, Waiting& waiting);
  void show_call(const sva::GeneralRegisters& call, Waiting& waiting,
                 sva::ThreadRegisters& shown) const;
  void return_from_handler(Process& process, Thread& thread, Waiting& waiting);
  void hide_pushed_flags(const sva::ThreadRegisters& now);

  void resume(Process& process, Thread& thread, Waiting& waiting);
  bool enter_handler(Process& process, Thread& thread, Waiting& waiting,
                     const sva::SignalEntry& signal);
  std::optional<std::uint64_t> frame_word(const Process& process, const Waiting& waiting,
                                          sva::Virtual address) const;
  sva::Virtual handler_of(const Process& process, const Waiting& waiting,
                          const sva::SignalEntry& signal) const;
  bool is_trampoline(const Space& space, sva::Virtual place) const;
  std::optional<std::string> objection_to(Process& process, const Thread& thread,
                                          const Waiting& waiting, const sva::SignalEntry& signal);
  Outcome outcome_in_frame(const Process& process, const Waiting& waiting,
                           const sva::SignalEntry& signal) const;
  Outcome checked_outcome(Waiting& waiting, const sva::ThreadRegisters& now);
  void go_on(Process& process, Thread& thread, Waiting& waiting, const Outcome& outcome,
             std::uint64_t kernels_flags);
  // False if the call has to be made again.
  bool finish(Space& space, const sva::CallEffect& effect, const sva::CallResult& result,
              sva::ThreadRegisters& registers);
  void load(sva::ThreadRegisters& registers, const sva::VectorRegisters& vectors,
            std::uint64_t kernels_flags);

  sva::Context& context_;
  sva::Programs& programs_;
  const sva::CallConventions& conventions_;
  const sva::CallConventions::RegisterSet scratch_ = conventions_.scratch_registers();
  Processes& processes_;
  Memory& memory_;
  Calls& calls_;
  std::optional<Errand> errand_;  // never outlasts a step
  RoutedCalls routed_{programs_, memory_};
};

}  // namespace policies::ghost
