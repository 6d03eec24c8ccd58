// Decides about everyone else's use of a ghost frame.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "policies/ghost/calls.h"
#include "policies/ghost/frames.h"
#include "policies/ghost/grants.h"
#include "policies/ghost/memory.h"
#include "policies/ghost/process.h"

namespace policies::ghost {

// Its members are those of sva::ProgramListener.
class Guard {
 public:
  Guard(sva::Context& context, Processes& processes, Frames& frames, Memory& memory, Calls& calls)
      : context_(context),
        programs_(context.programs()),
        habits_(programs_.habits()),
        processes_(processes),
        frames_(frames),
        memory_(memory),
        calls_(calls) {}

  sva::Verdict on_page_use(sva::PageUse& use);
  void on_page_fault(sva::Virtual address);
  bool allows(const sva::MemoryAccess& access);
  void redact(std::span<std::byte> data);
  bool ignores(const sva::MemoryAccess& access) const;
  bool is_ghost(sva::Physical frame) const;
  bool is_granted(const sva::MemoryAccess& access) const;

 private:
  struct Finding {
    enum class Kind : std::uint8_t { kPublic, kGranted, kHonestCopy, kForbidden };

    Kind kind;
    Frames::Holder holder;
    std::optional<Grants> grants = std::nullopt;
  };

  sva::Verdict fetch_by_other(const sva::PageUse& use);
  sva::Verdict use_by_other(sva::PageUse& use, Space& space);
  bool is_plain_use_of_buffer(const sva::MemoryAccess& access, const Frames::Frame& frame) const;
  bool settle(const sva::MemoryAccess& access, const Frames::Frame& frame);
  Finding judge(const sva::MemoryAccess& access, const Frames::Frame& frame) const;
  Finding judge_by_grants(const sva::MemoryAccess& access, Frames::Holder holder) const;
  bool is_copy_routine(const sva::MemoryAccess& access) const;
  bool is_by_pin(const sva::MemoryAccess& access, const Frames::Frame& frame,
                 Frames::Holder holder) const;
  bool is_by_address(const sva::MemoryAccess& access, Frames::Holder holder) const;
  bool has_honest_cause(const sva::MemoryAccess& access, const Frames::Frame& frame) const;
  std::optional<sva::UserMapping> mapping_of(sva::Physical frame, Frames::Holder holder) const;
  void let_through(const sva::MemoryAccess& access, Finding& finding);
  sva::Verdict report(const sva::MemoryAccess& access, const Finding& finding);

  sva::Context& context_;
  sva::Programs& programs_;
  sva::PagingHabits habits_;
  Processes& processes_;
  Frames& frames_;
  Memory& memory_;
  Calls& calls_;
  // An instruction's access follows its translation, or one like it, with no other in between. Its
  // redaction follows that.
  sva::Owner last_space_ = sva::Owner::kNobody;
  bool was_by_owner_ = false;
  std::optional<Grants> to_redact_;
  std::vector<std::byte> to_show_instead_;
};

}  // namespace policies::ghost
