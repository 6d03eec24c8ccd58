#include "policies/ghost/guard.h"

#include <algorithm>
#include <utility>

namespace policies::ghost {
namespace {

sva::VirtualRange bytes_of(const sva::MemoryAccess& access, Frames::Holder holder) {
  return {.first = holder.page + access.bytes.first.page_offset(), .size = access.bytes.size};
}

bool has_flag(Frames::Holder holder, std::uint64_t flag) {
  return (holder.record->flags & flag) != 0;
}

bool any_has_flag(const Frames::Frame& frame, std::uint64_t flag) {
  return std::ranges::any_of(frame.holders,
                             [&](Frames::Holder holder) { return has_flag(holder, flag); });
}

}  // namespace

sva::Verdict Guard::on_page_use(sva::PageUse& use) {
  Process* process = use.by_owner       ? processes_.running_on(programs_.cpu())
                     : use.is_user_page ? processes_.with_root(use.root)
                                        : nullptr;
  if (process != nullptr && process->space.is_stopped) process = nullptr;
  last_space_ = process != nullptr ? process->space.owner : sva::Owner::kNobody;
  was_by_owner_ = use.by_owner && process != nullptr;

  // Its process was stopped on another CPU, and that is in the log.
  use.is_refused = use.by_owner && !was_by_owner_;
  if (use.is_refused) return sva::Verdict::allow();
  sva::Verdict verdict = sva::Verdict::allow();
  if (was_by_owner_) {
    verdict = memory_.use(process->space, use);
  } else if (use.is_fetch) {
    if (frames_.find(use.frame) != nullptr) verdict = fetch_by_other(use);
  } else if (process != nullptr) {
    use.is_settled = frames_.holds(use.frame, {.space = &process->space, .page = use.page});
    if (!use.is_settled) verdict = use_by_other(use, process->space);
  }
  if (process != nullptr && use.is_fresh && process->may_miss_pages)
    calls_.complete(*process, use.page);
  return verdict;
}

sva::Verdict Guard::fetch_by_other(const sva::PageUse& use) {
  const sva::Verdict verdict = context_.report({.rule = "read",
                                                .address = use.page,
                                                .physical = use.frame,
                                                .detail = "a ghost frame is run as code",
                                                .denial = sva::Denial::kFault});
  if (verdict.allows()) frames_.seal(use.frame);
  return verdict;
}

sva::Verdict Guard::use_by_other(sva::PageUse& use, Space& space) {
  // A stale entry is not seen under every engine, and may be another address space's.
  if (!use.is_fresh) {
    const auto mapping = programs_.mapping(use.root, use.page);
    if (!mapping || mapping->frame != use.frame) return sva::Verdict::allow();
  }
  // The program is stopped then, and the kernel need not fault for it.
  const sva::Verdict verdict = memory_.use(space, use);
  return space.is_stopped ? sva::Verdict::allow() : verdict;
}

void Guard::on_page_fault(sva::Virtual address) {
  Process* process = processes_.with_root(programs_.root());
  if (process == nullptr) return;
  memory_.expect_faults(process->space, {.first = address.page(), .size = sva::kPageSize});
}

bool Guard::allows(const sva::MemoryAccess& access) {
  to_redact_.reset();
  to_show_instead_.clear();
  const sva::Physical address = access.bytes.first.page();
  const Frames::Frame* frame = frames_.find(address);
  if (frame == nullptr) {
    frames_.forget_check(address);
    return true;
  }
  if (access.road == sva::Road::kInstruction &&
      (was_by_owner_ || is_plain_use_of_buffer(access, *frame))) {
    return true;
  }
  return settle(access, *frame);
}

// What nearly every system call does: it needs no judging.
bool Guard::is_plain_use_of_buffer(const sva::MemoryAccess& access,
                                   const Frames::Frame& frame) const {
  const Frames::Holder holder = frame.holders.front();
  return frame.holders.size() == 1 && is_by_address(access, holder) &&
         (access.access == sva::Access::kRead || !frame.unchanged_since) &&
         is_mere_copy(*processes_.find(last_space_), bytes_of(access, holder), access.access);
}

bool Guard::settle(const sva::MemoryAccess& access, const Frames::Frame& frame) {
  const sva::Physical address = access.bytes.first.page();
  Finding finding = judge(access, frame);
  if (finding.kind == Finding::Kind::kHonestCopy) {
    // The reader of a pipe may yet come for the bytes of a pinned frame. So may a direct transfer,
    // behind the write to swap of a page that was recalled.
    if (any_has_flag(frame, Page::kPinned) && access.access == sva::Access::kRead &&
        (is_copy_routine(access) || any_has_flag(frame, Page::kRecalled))) {
      const PageBytes sealed = frames_.sealed_copy(address);
      const auto part =
          std::span(sealed).subspan(access.bytes.first.page_offset(), access.bytes.size);
      to_show_instead_.assign(part.begin(), part.end());
    } else {
      frames_.seal(address);
    }
    return true;
  }
  // Devices are the business of the policy iommu.
  if (finding.kind == Finding::Kind::kForbidden && access.road != sva::Road::kDevice &&
      !report(access, finding).allows()) {
    return false;
  }
  let_through(access, finding);
  return true;
}

void Guard::let_through(const sva::MemoryAccess& access, Finding& finding) {
  const sva::VirtualRange bytes = bytes_of(access, finding.holder);
  if (access.access == sva::Access::kWrite) {
    frames_.note_write(access.bytes.first.page(), finding.holder);
    if (access.road != sva::Road::kDevice) {
      note_kernels_write(*processes_.find(finding.holder.space->owner), bytes.first, access.data);
    }
  }
  if (finding.kind != Finding::Kind::kGranted || !finding.grants) return;
  if (access.road == sva::Road::kDevice &&
      (end_of(bytes).page_offset() == 0 || finding.grants->end_a_buffer())) {
    finding.holder.record->flags |= Page::kTransferred;
  }
  if (access.access == sva::Access::kRead) to_redact_.emplace(std::move(*finding.grants));
}

void Guard::redact(std::span<std::byte> data) {
  std::copy_n(to_show_instead_.begin(), std::min(to_show_instead_.size(), data.size()),
              data.begin());
  to_show_instead_.clear();
  if (to_redact_) to_redact_->redact(data);
  to_redact_.reset();
}

bool Guard::ignores(const sva::MemoryAccess& access) const {
  const Frames::Frame* frame = frames_.find(access.bytes.first.page());
  if (frame == nullptr || was_by_owner_ ||
      (access.access == sva::Access::kWrite &&
       (frame->unchanged_since || frame->holders.size() > 1))) {
    return false;
  }
  return std::ranges::any_of(frame->holders, [&](Frames::Holder holder) {
    const Process& process = *std::as_const(processes_).find(holder.space->owner);
    const bool is_sole_pin = access.road == sva::Road::kInstruction && frame->holders.size() == 1 &&
                             is_by_pin(access, *frame, holder) && !is_copy_routine(access);
    return (is_by_address(access, holder) || is_sole_pin) &&
           is_mere_copy(process, bytes_of(access, holder), access.access);
  });
}

bool Guard::is_ghost(sva::Physical frame) const {
  const Frames::Frame* found = frames_.find(frame);
  return found != nullptr && std::ranges::any_of(found->holders, [&](Frames::Holder holder) {
           return mapping_of(frame, holder).has_value();
         });
}

bool Guard::is_granted(const sva::MemoryAccess& access) const {
  const Frames::Frame* frame = frames_.find(access.bytes.first.page());
  return frame == nullptr || judge(access, *frame).kind != Finding::Kind::kForbidden;
}

// A copy of the page must be sealed from its first byte, though a call has that byte open. So an
// alias gets at open bytes only where the kernel has no cause to copy.
Guard::Finding Guard::judge(const sva::MemoryAccess& access, const Frames::Frame& frame) const {
  using enum Finding::Kind;
  const Frames::Holder first = frame.holders.front();
  if (access.road == sva::Road::kPageWalk || access.road == sva::Road::kCpuStructure) {
    return {.kind = kForbidden, .holder = first};
  }
  if (is_copy_routine(access)) return {.kind = kHonestCopy, .holder = first};
  if (access.access == sva::Access::kRead &&
      first.space->public_bytes.contains(bytes_of(access, first))) {
    return {.kind = kPublic, .holder = first};
  }
  for (const Frames::Holder holder : frame.holders) {
    if (is_by_address(access, holder)) return judge_by_grants(access, holder);
    if (is_by_pin(access, frame, holder)) {
      if (Finding finding = judge_by_grants(access, holder); finding.kind == kGranted)
        return finding;
    }
  }
  if (has_honest_cause(access, frame)) return {.kind = kHonestCopy, .holder = first};
  for (const Frames::Holder holder : frame.holders) {
    if (Finding finding = judge_by_grants(access, holder); finding.kind == kGranted) return finding;
  }
  return {.kind = kForbidden, .holder = first};
}

Guard::Finding Guard::judge_by_grants(const sva::MemoryAccess& access,
                                      Frames::Holder holder) const {
  Grants grants(*std::as_const(processes_).find(holder.space->owner), bytes_of(access, holder));
  bool is_allowed = grants.allow(access);
  if (!is_allowed) {
    grants.add_robust_lists(programs_.conventions(), memory_);
    is_allowed = grants.allow(access);
  }
  return {.kind = is_allowed ? Finding::Kind::kGranted : Finding::Kind::kForbidden,
          .holder = holder,
          .grants = std::move(grants)};
}

bool Guard::is_copy_routine(const sva::MemoryAccess& access) const {
  return habits_.has_copy_routine && access.access == sva::Access::kRead &&
         access.road == sva::Road::kInstruction && access.address &&
         !kUserHalf.contains(*access.address) && programs_.runs_copy_routine();
}

bool Guard::is_by_pin(const sva::MemoryAccess& access, const Frames::Frame& frame,
                      Frames::Holder holder) const {
  return has_flag(holder, Page::kPinned) &&
         (!has_flag(holder, Page::kTransferred) || mapping_of(access.bytes.first.page(), holder)) &&
         (access.road == sva::Road::kDevice || !any_has_flag(frame, Page::kMayBeCopied));
}

bool Guard::is_by_address(const sva::MemoryAccess& access, Frames::Holder holder) const {
  return access.address && access.address->page() == holder.page &&
         holder.space->owner == last_space_;
}

bool Guard::has_honest_cause(const sva::MemoryAccess& access, const Frames::Frame& frame) const {
  bool is_mapped = false;
  bool is_writable = false;
  for (const Frames::Holder holder : frame.holders) {
    if (const auto mapping = mapping_of(access.bytes.first.page(), holder)) {
      is_mapped = true;
      is_writable = is_writable || mapping->is_writable;
    }
  }
  if (!is_mapped) return true;
  if (access.access == sva::Access::kWrite) return false;
  if (any_has_flag(frame, Page::kRecalled)) return true;
  if (access.road == sva::Road::kDevice) {
    return any_has_flag(frame, Page::kMayBeOnItsWay) ||
           (habits_.swaps_mapped_pages && !is_writable);
  }
  // An unchanged page gives the kernel only the bytes that it has had before.
  return !is_writable && (frame.unchanged_since || any_has_flag(frame, Page::kMayBeCopied));
}

std::optional<sva::UserMapping> Guard::mapping_of(sva::Physical frame,
                                                  Frames::Holder holder) const {
  const auto mapping =
      holder.space->root ? programs_.mapping(*holder.space->root, holder.page) : std::nullopt;
  return mapping && mapping->frame == frame ? mapping : std::nullopt;
}

sva::Verdict Guard::report(const sva::MemoryAccess& access, const Finding& finding) {
  const bool is_write = access.access == sva::Access::kWrite;
  const bool is_length = is_write && finding.grants && finding.grants->is_length();
  std::string detail = is_length ? "the kernel returned a length past the buffer"
                                 : std::to_string(access.bytes.size) + " bytes of ghost memory";
  const Thread* thread = processes_.find(finding.holder.space->owner)->find(programs_.thread());
  if (thread != nullptr && thread->waiting && thread->waiting->call) {
    detail += ", in the system call " +
              programs_.conventions().name_of(thread->waiting->registers.general);
  }
  return context_.report({.rule = is_length  ? "iago"
                                  : is_write ? "write"
                                             : "read",
                          .address = bytes_of(access, finding.holder).first,
                          .physical = access.bytes.first,
                          .detail = std::move(detail)});
}

}  // namespace policies::ghost
