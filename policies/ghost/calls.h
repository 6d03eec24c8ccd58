// Follows what a protected program's system calls do to it, and refuses results that cannot be.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "policies/ghost/mappings.h"
#include "policies/ghost/memory.h"
#include "policies/ghost/process.h"
#include "policies/ghost/sealer.h"

namespace policies::ghost {

class Calls {
 public:
  Calls(sva::Context& context, Processes& processes, Memory& memory, Sealer& sealer)
      : context_(context),
        conventions_(context.programs().conventions()),
        processes_(processes),
        memory_(memory),
        sealer_(sealer),
        mappings_(context, memory) {}

  // Gives the thread's context its call.
  void begin(Process& process, Thread& thread, Waiting& waiting);
  // The kernel has brought this page in. Decodes again the calls whose descriptions lie there.
  void complete(Process& process, sva::Virtual page);
  // What the program is to get, or nothing if it has to make the call again.
  std::optional<sva::CallResult> end(Process& process, Thread& thread, Waiting& waiting,
                                     sva::CallResult result);
  // The call has no result.
  void abandon(Process& process, Call& call);
  // From a context that is done with, so that the next call need not allocate.
  void take_spares(Waiting& waiting);

  void note_pinning(Process& process, Waiting& waiting, sva::VirtualRange pages);
  void unseal_pinned(Process& process, Waiting& waiting);

  void visit(sva::StateVisitor& visitor) { mappings_.visit(visitor); }

 private:
  void decode(Process& process, const Waiting& waiting, Call& call, sva::SystemCall& into);
  void complete(Process& process, Thread& thread, Waiting& waiting);
  void take_effect(Process& process, Thread& thread, Waiting& waiting, Call& call);
  std::optional<sva::CallResult> end_success(Process& process, Thread& thread, Waiting& waiting,
                                             std::uint64_t value);
  std::optional<sva::CallResult> answer_with_random(Process& process,
                                                    std::span<const sva::Buffer> buffers,
                                                    std::uint64_t size);
  void verify_read(Process& process, const Waiting& waiting, std::uint64_t size);
  bool refuses(const Waiting& waiting, const std::string& why);

  sva::Context& context_;
  const sva::CallConventions& conventions_;
  Processes& processes_;
  Memory& memory_;
  Sealer& sealer_;
  Mappings mappings_;
  std::vector<sva::Buffer> spare_buffers_;  // empty
  OpenBuffers spare_open_;
};

}  // namespace policies::ghost
