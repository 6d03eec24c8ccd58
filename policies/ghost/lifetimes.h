// How protected processes and their threads begin and end.
#pragma once

#include <vector>

#include "policies/ghost/calls.h"
#include "policies/ghost/contexts.h"
#include "policies/ghost/memory.h"
#include "policies/ghost/process.h"
#include "policies/ghost/sealer.h"

namespace policies::ghost {

class Lifetimes {
 public:
  struct Caller {
    Process& process;
    Thread& thread;
    Waiting& waiting;
  };

  Lifetimes(sva::Context& context, Processes& processes, Memory& memory, Calls& calls,
            Contexts& contexts, Sealer& sealer)
      : guest_(context.guest()),
        programs_(context.programs()),
        processes_(processes),
        memory_(memory),
        calls_(calls),
        contexts_(contexts),
        sealer_(sealer),
        trusted_(programs_.keys(), programs_.lent_code()) {}

  // The protected thread for which the kernel says that it is working.
  std::optional<Caller> caller();
  // The running process, which is not protected, is from now on.
  Process& protect_running();

  // As on sva::ProgramListener.
  void on_user_return();
  void on_exec();
  void on_tables_copied(sva::VirtualRange pages);
  void on_spawn(sva::ThreadName name, sva::Physical root);
  void on_thread_end(sva::ThreadName name);
  void on_space_end(sva::Physical root);

  // After the processes.
  void visit(sva::StateVisitor& visitor);

 private:
  sva::CallRouter* router() const { return contexts_.routed().router(); }
  void on_first_instruction(sva::Physical root);
  void protect_whole(const AuxiliaryVector& auxiliary, const sva::ProgramStart& start,
                     std::optional<CodeVerifier> code);
  void edit_auxiliary(Space& space, const AuxiliaryVector& auxiliary,
                      const sva::ProgramStart& start, sva::VirtualRange given);
  void verify_stack(Space& space, sva::VirtualRange vector, sva::VirtualRange given);
  void abandon_calls(Process& process, Thread& thread);

  const sva::Guest& guest_;
  sva::Programs& programs_;
  Processes& processes_;
  Memory& memory_;
  Calls& calls_;
  Contexts& contexts_;
  Sealer& sealer_;
  TrustedCode trusted_;
  std::vector<sva::Physical> starting_;  // the roots of programs that have not run yet
};

}  // namespace policies::ghost
