// Keeps each page of a protected program what the program left it, wherever the kernel puts it.
#pragma once

#include <cstddef>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "policies/ghost/frames.h"
#include "policies/ghost/space.h"
#include "sva/programs.h"

namespace policies::ghost {

using sva::kUserHalf;

class Memory {
 public:
  Memory(sva::Context& context, Frames& frames, std::function<std::uint64_t()> record_count)
      : context_(context),
        programs_(context.programs()),
        frames_(frames),
        record_count_(std::move(record_count)) {}

  // The program, or the kernel by the program's address, is about to use this page. Unless the
  // verdict is a fault, `use.frame` is then right, and `use.is_owned` says whether it is ghost.
  sva::Verdict use(Space& space, sva::PageUse& use);
  // As the program would, but false where it would fault.
  bool read(Space& space, sva::Virtual first, std::span<std::byte> data);
  bool write(Space& space, sva::Virtual first, std::span<const std::byte> data);
  // False if the word, which lies in one page, is another. If it is away, that is checked later.
  bool holds_word(Space& space, Word word);
  // Uses it now, as the program would, if it is there for that. A write makes it ghost.
  bool claim(Space& space, sva::Virtual page, sva::Access access = sva::Access::kWrite);
  // The kernel is about to handle a fault on each of these, or do as if. Those that are away get
  // the flag.
  void expect_faults(Space& space, sva::VirtualRange pages,
                     std::uint64_t if_away = Page::kMayBeOnItsWay);
  // A device is about to use it for a call.
  void pin(Space& space, sva::Virtual page, sva::Access access);
  // Does nothing unless the frame is ordinary data.
  void write_for_kernel(sva::Physical address, std::span<const std::byte> data);
  // Changes nothing, so it cannot read a sealed page.
  bool peek(const Space& space, sva::Virtual first, std::span<std::byte> data) const;

  static bool has_pages(const Space& space, sva::VirtualRange range);
  static bool is_in_use(const Space& space, sva::VirtualRange range);
  // The pages are lost, and the second also forgets what was mapped there.
  void discard(Space& space, sva::VirtualRange range);
  void unmap(Space& space, sva::VirtualRange range);
  // A discard that may yet fail: the first marks the pages, and the second settles them.
  static void give_up(Space& space, sva::VirtualRange range);
  void settle_given_up(Space& space, sva::VirtualRange range, bool are_discarded);
  void move(Space& space, sva::VirtualRange range, sva::Virtual to);
  // Replaces all that the child has.
  void copy_for_fork(Space& parent, Space& child);
  // After that, replaces only these pages.
  void copy_pages(const Space& parent, Space& child, sva::VirtualRange range);
  void release_all(Space& space);

  Companion& companion() { return frames_.companion(); }

  // Before so many records are added. A guest must not fill the host's memory.
  sva::Verdict charge(Space& space, std::uint64_t records) {
    constexpr std::uint64_t kBetweenCounts = 1 << 16;
    charged_ += records;
    return charged_ < kBetweenCounts ? sva::Verdict::allow() : count_records(space, records);
  }
  void visit(sva::StateVisitor& visitor) { visitor.field("records charged", charged_); }

  // Reports it. If that denies, the program never runs again, and the verdict is a fault.
  sva::Verdict stop(Space& space, sva::Violation violation);
  // The same, if the code verifier has objected.
  sva::Verdict heed(Space& space, sva::Virtual address, Objection objection);

 private:
  sva::Verdict count_records(Space& space, std::uint64_t added);
  sva::Verdict use_ghost(Space& space, sva::PageUse& use, Page& page);
  sva::Verdict use_plain(Space& space, sva::PageUse& use);
  sva::Verdict check_plain(Space& space, const sva::PageUse& use, PlainPage& page);
  sva::Verdict stop(Space& space, const sva::PageUse& use, std::string_view rule,
                    std::string detail);
  sva::Verdict check_trampoline(Space& space, const sva::PageUse& use);
  sva::Verdict check_promises(Space& space, const sva::PageUse& use);
  void recheck(const std::vector<sva::Physical>& frames);
  void accept(Space& space, sva::PageUse& use);
  std::optional<sva::Physical> reach(Space& space, sva::Virtual address, sva::Access access);

  sva::Context& context_;
  sva::Programs& programs_;
  Frames& frames_;
  std::function<std::uint64_t()> record_count_;
  std::uint64_t charged_ = 0;  // since they were last counted
};

}  // namespace policies::ghost
