// Which frames are page tables. A kernel writes its tables like any other data, and says nothing
// when it frees one. So a frame becomes a table when a processor walks it, and is one for as long
// as the entries that led to it still do. Four-level paging only.
#pragma once

#include <bitset>
#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "monitors/hooks.h"
#include "sva/policy.h"

namespace monitors {

class PageTables {
 public:
  explicit PageTables(Hardware& hardware) : hardware_(hardware), hooks_(hardware) {}

  // For a hypervisor whose guests run in its own address spaces, and own the rest of them: only
  // what the kernel's roots lead to in these `slots` counts. Call it before anything else.
  void confine(sva::Virtual image, std::bitset<512> slots);
  // During the trusted boot: a top-level table of the kernel's own. The first is its master copy.
  void add_kernel_root(sva::Physical root);
  // Starts to note walks, which costs time. What is in use now is found by a search.
  void follow();

  // The same, and VMX guests too lose their way to a frame that becomes a table.
  void keep_from_guests();
  // A root that VM exits return to.
  void note_host_root(sva::Physical root);
  // For a frame that user mode or a guest uses, so that it is news if it is linked in again.
  void forget_if_freed(sva::Physical frame);

  // Whether the frame maps the kernel's image as one of the kernel's own roots does.
  bool is_root(sva::Physical frame) const;
  bool is_kernel_root(sva::Physical frame) const;
  bool is_table(sva::Physical frame) const { return level_of(frame) != 0; }
  bool is_lower_table(sva::Physical frame) const;
  // 4 for a root; 0 for a frame that is no table.
  unsigned level_of(sva::Physical frame) const;

  void visit(sva::StateVisitor& visitor);

 private:
  // The address of the entry that led to a table, plus the table's level; 0 for none.
  using Link = std::uint64_t;

  std::uint64_t read_entry(sva::Physical address) const;
  void note_walk(std::span<const cpu::Physical> entries);
  bool is_own(sva::Physical root_entry) const;
  bool note(sva::Physical table, unsigned level, sva::Physical parent_entry);
  void search();
  void search_below(sva::Physical table, unsigned level);

  Hardware& hardware_;
  std::uint64_t image_entry_ = sva::kPageSize - sizeof(std::uint64_t);  // its offset in a root
  std::optional<std::bitset<512>> own_slots_;
  cpu::Privilege kept_from_ = cpu::Privilege::kUser;
  std::vector<sva::Physical> kernel_roots_;
  std::vector<sva::Physical> image_tables_;  // what each of those has in that entry
  std::vector<Link> links_;                  // by the frame's index; empty until followed
  Hooks hooks_;
};

}  // namespace monitors
