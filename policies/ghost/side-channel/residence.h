// The defence of page tables. Whenever a protected program runs, every page under its cover is
// mapped, marked accessed and dirty, and in the clear. So using one changes nothing that the kernel
// can see. What is missing, the kernel is asked for first, in order of address.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "policies/ghost/companion.h"
#include "policies/ghost/side-channel/cover.h"
#include "policies/ghost/side-channel/page_tables.h"
#include "sva/channels.h"

namespace policies::side_channel {

class Residence final : private sva::ChannelListener, private ghost::Companion {
 public:
  Residence(sva::Context& context, ghost::CompanionSlot& slot);
  ~Residence() override { slot_.companion = nullptr; }
  Residence(const Residence&) = delete;
  Residence& operator=(const Residence&) = delete;

  void visit(sva::StateVisitor& visitor);

 private:
  // What one thread has asked for since it last ran.
  struct Errands {
    sva::Virtual page;  // the first in the last one
    std::uint64_t refusals = 0;
    std::uint64_t count = 0;
    std::uint64_t bytes = 0;
  };
  // Of a page that has been in this frame, and in the clear, all along.
  struct Withdrawals {
    sva::Physical frame;
    std::uint64_t count = 0;
    std::uint64_t is_away = 0;
  };
  struct Stack {
    sva::VirtualRange room;
    sva::Virtual covered_from;
    sva::Virtual refused = {};  // the highest page to which the kernel would not extend it
    sva::Virtual asked = {};    // while an errand is to do so
    sva::ThreadName asker = sva::ThreadName::kUnknown;
  };
  struct Program {
    Cover cover;
    ghost::Regions unchecked;
    sva::Physical top_table;
    Stack stack;
    std::map<sva::ThreadName, Errands> errands;
    std::map<sva::Virtual, Withdrawals> withdrawals;

    void visit(sva::StateVisitor& visitor);
  };
  struct Running {
    ghost::Process& process;
    Program& program;
    sva::ThreadName thread;
  };
  struct Gap {
    Cover::Part part;  // from the page that is missing
    std::uint64_t entry = 0;
  };

  void on_return() override;
  void on_resumption() override;
  void on_fault(const sva::ProgramFault& fault) override;
  void on_table_write(sva::PhysicalRange bytes) override;

  void on_stack(ghost::Space& space, sva::VirtualRange room, sva::VirtualRange used) override;
  void on_segment(ghost::Space& space, sva::VirtualRange pages, std::uint32_t flags) override;
  void on_allocation(ghost::Space& space, sva::VirtualRange pages) override;
  void on_result(ghost::Process& process, const ghost::Waiting& waiting,
                 const sva::CallResult& result) override;
  void on_unmap(ghost::Space& space, sva::VirtualRange pages) override;
  void on_move(ghost::Space& space, sva::VirtualRange pages, sva::Virtual to) override;
  void on_fork(ghost::Space& parent, ghost::Space& child) override;
  void on_release(ghost::Space& space) override;
  void on_cause_to_copy(ghost::Space& space, sva::VirtualRange pages) override;
  void on_seal(ghost::Space& space, sva::Virtual page) override;

  const ghost::CompanionSlot::Ghost& ghost() const { return *slot_.ghost; }
  std::optional<Running> running();
  void check_again(sva::Owner owner, sva::VirtualRange pages);
  void cover_stack(const Running& now);
  // Each of these three says whether the thread has been sent on an errand.
  bool grow_stack(const Running& now);
  bool ask_for(const Running& now, const Gap& gap);
  bool send(const sva::GeneralRegisters& call);
  void make_present(const Running& now);
  std::optional<Gap> first_gap(const Running& now, sva::VirtualRange pages);
  bool bring_in_clear(const Running& now, sva::Virtual page, sva::PageRights rights);
  void note_withdrawal(const Running& now, const Gap& gap);
  void note_restoration(const Running& now, sva::Virtual page, sva::Physical frame);
  bool is_thrashing(const Running& now, const Errands& errands) const;
  bool stop(const Running& now, sva::Virtual address, std::string detail);

  sva::Context& context_;
  sva::Channels& channels_;
  const sva::PagingCalls& calls_;
  ghost::CompanionSlot& slot_;
  PageTables tables_;
  std::map<sva::Owner, Program> programs_;
};

}  // namespace policies::side_channel
