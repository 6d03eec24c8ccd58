// Answers the calls of sva/ghost_abi.h.
#pragma once

#include <cstdint>

#include "policies/ghost/lifetimes.h"
#include "policies/ghost/memory.h"
#include "policies/ghost/process.h"
#include "policies/ghost/sealer.h"

namespace policies::ghost {

class Services {
 public:
  Services(sva::Programs& programs, Processes& processes, Memory& memory, Lifetimes& lifetimes,
           Sealer& sealer)
      : programs_(programs),
        processes_(processes),
        memory_(memory),
        lifetimes_(lifetimes),
        sealer_(sealer) {}

  sva::Verdict on_cpuid(const sva::Instruction& instruction);

 private:
  struct Answer {
    std::uint32_t status = 0;
    std::uint64_t value = 0;
  };

  Answer serve(const sva::Instruction& call);
  Answer ask_verifier(Space& space, std::uint32_t operation, const sva::Instruction& call);
  Answer allocate(Space& space, sva::VirtualRange pages);
  Answer give_back(Space& space, sva::VirtualRange pages);

  sva::Programs& programs_;
  Processes& processes_;
  Memory& memory_;
  Lifetimes& lifetimes_;
  Sealer& sealer_;
};

}  // namespace policies::ghost
