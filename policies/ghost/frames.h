// The frames that hold ghost pages in the clear, and how pages come into them and leave.
#pragma once

#include <cstdint>
#include <functional>
#include <unordered_map>

#include "policies/ghost/companion.h"
#include "policies/ghost/frame_table.h"
#include "policies/ghost/sealer.h"
#include "policies/ghost/space.h"
#include "sva/programs.h"

namespace policies::ghost {

class Frames {
 public:
  using Holder = ghost::Holder;
  using Frame = ghost::Frame;

  Frames(sva::Programs& programs, Sealer& sealer, const CompanionSlot& slot)
      : programs_(programs), sealer_(sealer), slot_(slot) {}

  // Without one, it is one that does nothing.
  Companion& companion() { return slot_.companion != nullptr ? *slot_.companion : nobody_; }

  const Frame* find(sva::Physical frame) const { return frames_.find(frame); }
  // The holder's page, if it is in this frame.
  Page* page_in(sva::Physical frame, Holder holder) const;
  bool holds(sva::Physical frame, Holder holder) const {
    return frames_.is_tagged(frame, holder) || page_in(frame, holder) != nullptr;
  }

  // The frame, which is not ghost, becomes this page as it is.
  void adopt(sva::Physical frame, Holder holder);
  // Brings a sealed page back, if that is what the frame has.
  [[nodiscard]] bool open(sva::Physical frame, Holder holder);
  void share(sva::Physical frame, Holder holder);
  // Before each write that may be the first.
  void note_write(sva::Physical frame, Holder writer);
  // The frame is the kernel's again.
  void seal(sva::Physical frame);
  // What sealing would leave there, though it stays as it is.
  PageBytes sealed_copy(sva::Physical frame);
  // The holder's page is sealed, and the frame only if the others have to be.
  void leave(sva::Physical frame, Holder holder);
  // The holder has no more use for it. Both of these leave it to the caller to recheck the frame.
  void release(sva::Physical frame, Holder holder);
  void rename(sva::Physical frame, Holder from, sva::Virtual to);

  // A number for the plain frame as it is now. It has none once it has been written.
  std::uint64_t note_check(sva::Physical frame);
  bool is_as_checked(const PlainPage& page) const;
  void forget_check(sva::Physical frame);

  // After the spaces.
  void visit(sva::StateVisitor& visitor, const std::function<Space&(sva::Owner)>& space_of);

 private:
  // Of a ghost frame.
  const Frame& at(sva::Physical frame) const;
  void drop_holder(sva::Physical frame, Holder holder);
  PageBytes copy_of(sva::Physical frame) const;
  Seal seal_copy(PageBytes& bytes, const Frame& frame);
  void vacate(sva::Physical frame, const PageBytes& bytes);

  sva::Programs& programs_;
  Sealer& sealer_;
  const CompanionSlot& slot_;
  Companion nobody_;
  FrameTable frames_;
  std::unordered_map<std::uint64_t, std::uint64_t> checks_;  // by the frame's address
  std::uint64_t checks_made_ = 0;
};

}  // namespace policies::ghost
