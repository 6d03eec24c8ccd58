// Follows the calls that map memory, and refuses results that would overlay the program's own.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "policies/ghost/memory.h"
#include "policies/ghost/process.h"

namespace policies::ghost {

class Mappings {
 public:
  Mappings(sva::Context& context, Memory& memory) : context_(context), memory_(memory) {}

  void note_image(Process& process);
  // As on Calls. `result` is no error, and neither is what comes of it, unless that is nothing.
  void begin(Process& process, Call& call);
  std::optional<std::uint64_t> end(Process& process, Call& call, std::uint64_t result,
                                   const std::string& name);
  void abandon(Process& process, Call& call);

  void visit(sva::StateVisitor& visitor) { visitor.field("remaps", remaps_); }

 private:
  void begin_remap(Space& space, Call& call);
  std::optional<std::uint64_t> end_remap(Process& process, Call& call, sva::Virtual result,
                                         const std::string& name);
  sva::Virtual end_break(Process& process, sva::Virtual asked, sva::Virtual result);
  void note_given(Space& space, sva::VirtualRange given);
  bool refuses(const Space& space, sva::VirtualRange given, bool is_as_asked,
               const std::string& name);

  sva::Context& context_;
  Memory& memory_;
  std::uint64_t remaps_ = 0;
};

}  // namespace policies::ghost
