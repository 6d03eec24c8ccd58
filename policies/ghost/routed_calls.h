// Shows a sva::CallRouter, if there is one, what protected programs do.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "policies/ghost/memory.h"
#include "policies/ghost/process.h"
#include "sva/routing.h"

namespace policies::ghost {

class RoutedCalls {
 public:
  RoutedCalls(sva::Programs& programs, Memory& memory) : programs_(programs), memory_(memory) {}

  void route_by(std::shared_ptr<sva::CallRouter> router) { router_ = std::move(router); }
  sva::CallRouter* router() const { return router_.get(); }

  // Of a program that these chosen paths name. Gives the auxiliary values to withhold.
  std::vector<std::uint64_t> start(Space& space, const std::vector<std::string>& paths,
                                   const AuxiliaryVector& auxiliary);
  // Before the call is decoded.
  void begin(Space& space, sva::ThreadName thread, Waiting& waiting);
  // `registers` are those that the thread is to go on with.
  void end(Space& space, const Waiting& waiting, sva::ThreadRegisters& registers);

 private:
  sva::Programs& programs_;
  Memory& memory_;
  std::shared_ptr<sva::CallRouter> router_;
};

}  // namespace policies::ghost
