// Which pages of a protected program must be mapped whenever it runs. That follows from the
// program's own calls, and never from which pages it uses.
#pragma once

#include <cstdint>
#include <vector>

#include "policies/ghost/process.h"
#include "policies/ghost/regions.h"
#include "sva/channels.h"

namespace policies::side_channel {

class Cover {
 public:
  struct Part {
    sva::VirtualRange pages;
    sva::PageRights rights;
    bool is_anonymous = false;
    bool may_be_absent = false;  // as beyond the end of a file, or after a call that failed
  };

  // The parts of the range that are private memory, and that no call is busy remapping, in order.
  std::vector<Part> within(sva::VirtualRange range, const ghost::Process& process,
                           const sva::PagingCalls& calls) const;
  std::size_t count() const { return rights_.count(); }

  void set(sva::VirtualRange pages, sva::PageRights rights);
  // Leaves alone what has rights already.
  void fill(sva::VirtualRange pages, sva::PageRights rights);
  void erase(sva::VirtualRange pages) { rights_.erase(pages); }
  void move(sva::VirtualRange pages, sva::Virtual to);
  void excuse(sva::VirtualRange pages);
  // Gives the pages that the call may have brought under cover.
  std::vector<sva::VirtualRange> note_result(const ghost::Process& process,
                                             const ghost::Waiting& waiting,
                                             const sva::CallResult& result,
                                             const sva::PagingCalls& calls);
  Cover for_child_of(const ghost::Process& process, const sva::PagingCalls& calls) const;

  void visit(sva::StateVisitor& visitor) { rights_.visit(visitor); }

 private:
  void note_remap(const sva::CallEffect& effect, sva::Virtual result);

  ghost::Regions rights_;
};

}  // namespace policies::side_channel
