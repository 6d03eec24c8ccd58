#include "policies/ghost/side-channel/residence.h"

#include <elf.h>

#include <algorithm>
#include <utility>

#include "policies/ghost/contexts.h"
#include "policies/ghost/memory.h"

namespace policies::side_channel {
namespace {

using ghost::between;
using ghost::end_of;

constexpr sva::PageRights kData = {.is_readable = true, .is_writable = true};
// So much is kept under the stack pointer, and it is extended when half is left.
constexpr std::uint64_t kStackReserve = 1 << 20;
constexpr std::uint64_t kMostRefusals = 3;
// An honest kernel may change its mind about swapping a page, but not so often.
constexpr std::uint64_t kMostWithdrawals = 8;
constexpr std::size_t kMostRanges = 1 << 20;

bool covers(sva::PageRights given, sva::PageRights wanted) {
  return given.is_readable && given.is_writable == wanted.is_writable &&
         given.is_executable == wanted.is_executable;
}

template <typename Map>
void erase_entries(Map& map, sva::VirtualRange range) {
  const auto [first, last] = ghost::entries_in(map, range);
  map.erase(first, last);
}

}  // namespace

Residence::Residence(sva::Context& context, ghost::CompanionSlot& slot)
    : context_(context),
      channels_(context.channels()),
      calls_(*channels_.paging_calls()),
      slot_(slot),
      tables_(context, slot) {
  channels_.listen(*this);
  slot_.companion = this;
}

std::optional<Residence::Running> Residence::running() {
  const unsigned cpu = ghost().programs.cpu();
  ghost::Process* process = ghost().processes.running_on(cpu);
  if (process == nullptr || process->space.is_stopped) return std::nullopt;
  return Running{.process = *process,
                 .program = programs_[process->space.owner],
                 .thread = ghost().processes.running(cpu).thread};
}

void Residence::check_again(sva::Owner owner, sva::VirtualRange pages) {
  const auto program = programs_.find(owner);
  if (program == programs_.end() || pages.size == 0) return;
  ghost::Regions& unchecked = program->second.unchecked;
  if (const auto known = unchecked.range_at(pages.first); !known || !known->contains(pages)) {
    unchecked.extend(pages, 0);
  }
  channels_.step_in_soon();
}

void Residence::on_return() {
  const auto now = running();
  if (!now) return;
  cover_stack(*now);
  if (!now->process.space.is_stopped && !grow_stack(*now)) make_present(*now);
}

void Residence::on_resumption() {
  if (const auto now = running()) make_present(*now);
}

void Residence::cover_stack(const Running& now) {
  Stack& stack = now.program.stack;
  const ghost::Space& space = now.process.space;
  if (stack.room.size == 0 || !space.root) return;
  sva::Virtual lowest = stack.covered_from;
  if (stack.asked != sva::Virtual() && stack.asker == now.thread) {
    const sva::Virtual asked = std::exchange(stack.asked, {});
    if (ghost().programs.mapping(*space.root, asked)) {
      lowest = std::min(lowest, asked);
    } else {
      stack.refused = asked;
    }
  }
  if (const auto used = space.pages.lower_bound(stack.room.first); used != space.pages.end()) {
    lowest = std::min(lowest, used->first);
  }
  if (lowest <= stack.refused) {
    stop(now, std::exchange(stack.refused, {}),
         "the kernel would not extend the stack in advance, and did so at a fault");
  }
  const sva::VirtualRange added = between(lowest, std::exchange(stack.covered_from, lowest));
  now.program.cover.fill(added, kData);
  check_again(space.owner, added);
}

// The kernel has just seen the stack pointer, so this tells it nothing. A stack has a limit, which
// is found by halving.
bool Residence::grow_stack(const Running& now) {
  Stack& stack = now.program.stack;
  const sva::Virtual pointer(ghost().programs.registers().general[sva::kRsp]);
  if (!stack.room.contains(pointer) || pointer - (kStackReserve / 2) >= stack.covered_from) {
    return false;
  }
  sva::Virtual wanted = (pointer - std::min(kStackReserve, pointer - stack.room.first)).page();
  if (wanted <= stack.refused) {
    wanted = (stack.refused + ((stack.covered_from - stack.refused) / 2)).page();
  }
  if (wanted <= stack.refused || wanted >= stack.covered_from) return false;
  stack.asked = wanted;
  stack.asker = now.thread;
  return send(calls_.grow_stack(wanted));
}

void Residence::make_present(const Running& now) {
  Program& program = now.program;
  if (const sva::Physical top = channels_.top_table(); top != program.top_table) {
    program.top_table = top;
    tables_.forget(now.process.space.owner);
    program.unchecked.set(sva::kUserHalf, 0);
  }
  // In an audit, two pages in one frame would go on sealing each other.
  constexpr unsigned kMostPasses = 64;
  for (unsigned pass = 0; program.unchecked.count() != 0; ++pass) {
    if (pass == kMostPasses) program.unchecked = {};
    for (const auto& [pages, none] : program.unchecked.within({.first = {}, .size = ~0ULL})) {
      const std::optional<Gap> gap = first_gap(now, pages);
      program.unchecked.erase(between(pages.first, gap ? gap->part.pages.first : end_of(pages)));
      if (now.process.space.is_stopped || (gap && ask_for(now, *gap))) return;
    }
  }
  program.errands.erase(now.thread);
}

std::optional<Residence::Gap> Residence::first_gap(const Running& now, sva::VirtualRange pages) {
  const ghost::Space& space = now.process.space;
  for (Cover::Part part : now.program.cover.within(pages, now.process, calls_)) {
    for (sva::Virtual page = part.pages.first; part.pages.contains(page) && !space.is_stopped;) {
      const PageTables::Found found =
          tables_.use(space.owner, now.program.top_table, page, part.rights);
      // What it has of an excused page's rights can be used unseen like any others.
      const bool is_there =
          (part.may_be_absent ? found.rights.is_readable : covers(found.rights, part.rights)) &&
          bring_in_clear(now, page, found.rights);
      if (is_there) {
        note_restoration(now, page, found.frame);
      } else if (!part.may_be_absent) {
        part.pages = between(page, end_of(part.pages));
        return Gap{.part = part, .entry = found.entry};
      }
      const bool has_more_to_open =
          found.rights.is_writable ||
          (found.rights.is_readable && ghost::Memory::has_pages(space, between(page, found.next)));
      page = has_more_to_open ? page + sva::kPageSize : found.next;
    }
  }
  return std::nullopt;
}

// A page that was never written would go to swap as it is, and one that was not written again would
// be sealed to the same bytes. So each counts as written.
bool Residence::bring_in_clear(const Running& now, sva::Virtual page, sva::PageRights rights) {
  ghost::Space& space = now.process.space;
  if (rights.is_writable) return ghost().memory.claim(space, page);
  return !space.pages.contains(page) || ghost().memory.claim(space, page, sva::Access::kRead);
}

bool Residence::ask_for(const Running& now, const Gap& gap) {
  ghost::Space& space = now.process.space;
  sva::VirtualRange pages = gap.part.pages;
  std::erase_if(now.program.errands,
                [&](const auto& entry) { return !now.process.threads.contains(entry.first); });
  Errands& errands = now.program.errands[now.thread];
  const bool is_again = errands.count != 0 && errands.page == pages.first;
  errands.refusals = is_again ? errands.refusals + 1 : 0;
  errands.page = pages.first;

  const bool is_refused = errands.refusals >= kMostRefusals;
  if (!is_refused && !is_thrashing(now, errands)) {
    // The rest may have pushed this one out again.
    if (is_again) pages.size = sva::kPageSize;
    ++errands.count;
    errands.bytes += pages.size;
    if (!is_again) note_withdrawal(now, gap);
    ghost().memory.expect_faults(space, pages, ghost::Page::kRecalled);
    const auto access = gap.part.rights.is_writable ? sva::Access::kWrite : sva::Access::kRead;
    if (send(calls_.populate(pages, access))) return true;
  }
  const bool may_be_past_file =
      is_refused && !gap.part.is_anonymous && !ghost::Memory::has_pages(space, pages);
  if (may_be_past_file || !stop(now, pages.first,
                                is_refused ? "the kernel would not map a page of the program's"
                                           : "the kernel does not leave all of the program's pages "
                                             "mapped at once")) {
    now.program.cover.excuse(pages);
  }
  return false;
}

bool Residence::is_thrashing(const Running& now, const Errands& errands) const {
  constexpr std::uint64_t kErrandsBetweenCounts = 16;
  constexpr std::uint64_t kMostRounds = 8;
  if (errands.count % kErrandsBetweenCounts != kErrandsBetweenCounts - 1) return false;
  std::uint64_t covered = 0;
  for (const Cover::Part& part : now.program.cover.within(sva::kUserHalf, now.process, calls_)) {
    covered += part.pages.size;
  }
  return errands.bytes / kMostRounds > covered;
}

bool Residence::send(const sva::GeneralRegisters& call) {
  if (!channels_.call_kernel()) return false;
  ghost().contexts.send_on_errand(call);
  return true;
}

// Denying either does nothing more: the page comes back before the program can miss it.
void Residence::note_withdrawal(const Running& now, const Gap& gap) {
  const ghost::Space& space = now.process.space;
  const sva::Virtual page = gap.part.pages.first;
  const auto own = space.pages.find(page);
  const auto plain = space.plain_pages.find(page);
  const bool is_in_clear = own != space.pages.end() && own->second.is_resident();
  if (!is_in_clear && plain == space.plain_pages.end()) return;
  const sva::Physical frame = is_in_clear ? own->second.frame : plain->second.frame;
  if (PageTables::names(gap.entry, frame)) {
    static_cast<void>(context_.report(
        {.rule = "trace",
         .address = page,
         .physical = frame,
         .detail = "a page was made to fault, though its entry still leads to its frame"}));
  } else {
    Withdrawals& withdrawals = now.program.withdrawals[page];
    withdrawals.frame = frame;
    withdrawals.is_away = 1;
  }
}

void Residence::note_restoration(const Running& now, sva::Virtual page, sva::Physical frame) {
  const auto found = now.program.withdrawals.find(page);
  if (found == now.program.withdrawals.end() || std::exchange(found->second.is_away, 0) == 0)
    return;
  const bool has_moved = found->second.frame != frame;
  if (!has_moved && ++found->second.count < kMostWithdrawals) return;
  now.program.withdrawals.erase(found);
  if (has_moved) return;
  static_cast<void>(context_.report(
      {.rule = "trace",
       .address = page,
       .detail = "a page was made to fault again and again, and never copied or swapped"}));
}

bool Residence::stop(const Running& now, sva::Virtual address, std::string detail) {
  if (context_
          .report({.rule = "withheld",
                   .address = address,
                   .detail = std::move(detail),
                   .denial = sva::Denial::kFault})
          .allows()) {
    return false;
  }
  now.process.space.is_stopped = true;
  ghost().programs.recheck_all(sva::Privilege::kUser);
  return true;
}

// The last line of defence. The kernel learns that the program has ended, but not on which page.
void Residence::on_fault(const sva::ProgramFault& fault) {
  const auto now = running();
  if (!now) return;
  const std::vector<Cover::Part> parts = now->program.cover.within(
      {.first = fault.address.page(), .size = sva::kPageSize}, now->process, calls_);
  if (parts.empty() || (fault.access == sva::Access::kWrite && !parts[0].rights.is_writable) ||
      (fault.is_fetch && !parts[0].rights.is_executable)) {
    return;
  }
  if (stop(*now, fault.address, "the program faulted on a page that the kernel had not mapped")) {
    channels_.set_fault_address({});
  }
}

void Residence::on_table_write(sva::PhysicalRange bytes) {
  tables_.on_write(
      bytes, [this](sva::Owner owner, sva::VirtualRange pages) { check_again(owner, pages); });
}

void Residence::on_stack(ghost::Space& space, sva::VirtualRange room, sva::VirtualRange used) {
  Program& program = programs_[space.owner];
  program.stack = {.room = room, .covered_from = used.first};
  program.cover.set(used, kData);
  check_again(space.owner, used);
}

void Residence::on_segment(ghost::Space& space, sva::VirtualRange pages, std::uint32_t flags) {
  programs_[space.owner].cover.set(pages, {.is_readable = (flags & PF_R) != 0,
                                           .is_writable = (flags & PF_W) != 0,
                                           .is_executable = (flags & PF_X) != 0});
  check_again(space.owner, pages);
}

void Residence::on_allocation(ghost::Space& space, sva::VirtualRange pages) {
  programs_[space.owner].cover.fill(pages, kData);
  check_again(space.owner, pages);
}

void Residence::on_result(ghost::Process& process, const ghost::Waiting& waiting,
                          const sva::CallResult& result) {
  Program& program = programs_[process.space.owner];
  // It may have raised the stack's limit.
  if (program.stack.refused != sva::Virtual() &&
      ghost().programs.conventions().name_of(waiting.registers.general).find("rlimit") !=
          std::string::npos) {
    program.stack.refused = {};
  }
  if (program.cover.count() >= kMostRanges) {
    program.cover = {};
    stop({.process = process, .program = program, .thread = {}}, waiting.registers.rip,
         "the program has more mappings than can be followed");
  }
  for (const sva::VirtualRange pages :
       program.cover.note_result(process, waiting, result, calls_)) {
    if (!sva::kUserHalf.contains(pages)) continue;
    erase_entries(program.withdrawals, pages);
    check_again(process.space.owner, pages);
  }
}

void Residence::on_unmap(ghost::Space& space, sva::VirtualRange pages) {
  if (const auto found = programs_.find(space.owner); found != programs_.end()) {
    found->second.cover.erase(pages);
    erase_entries(found->second.withdrawals, pages);
  }
}

void Residence::on_move(ghost::Space& space, sva::VirtualRange pages, sva::Virtual to) {
  programs_[space.owner].cover.move(pages, to);
  if (sva::kUserHalf.contains(to)) check_again(space.owner, {.first = to, .size = pages.size});
}

void Residence::on_fork(ghost::Space& parent, ghost::Space& child) {
  Program& older = programs_[parent.owner];
  Program& newer = programs_[child.owner];
  newer.cover = older.cover.for_child_of(*ghost().processes.find(parent.owner), calls_);
  newer.stack = older.stack;
  newer.stack.asked = {};
  older.withdrawals.clear();
}

void Residence::on_release(ghost::Space& space) {
  programs_.erase(space.owner);
  tables_.forget(space.owner);
}

// Or the kernel could tell, by whether it is given a copy, which of them have been written since.
void Residence::on_cause_to_copy(ghost::Space& space, sva::VirtualRange pages) {
  if (sva::kUserHalf.contains(pages)) check_again(space.owner, pages);
}

void Residence::on_seal(ghost::Space& space, sva::Virtual page) {
  if (const auto found = programs_.find(space.owner); found != programs_.end()) {
    found->second.withdrawals.erase(page);
    check_again(space.owner, {.first = page, .size = sva::kPageSize});
  }
}

void Residence::Program::visit(sva::StateVisitor& visitor) {
  cover.visit(visitor);
  unchecked.visit(visitor);
  visitor.field("top table", top_table);
  visitor.field("stack", stack);
  sva::visit_map(visitor, "errands", errands);
  sva::visit_map(visitor, "withdrawals", withdrawals);
}

void Residence::visit(sva::StateVisitor& visitor) {
  sva::visit_map(visitor, "programs", programs_);
  tables_.visit(visitor);
}

}  // namespace policies::side_channel
