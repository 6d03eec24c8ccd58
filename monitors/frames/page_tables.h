// Which frames are page tables. A kernel writes its tables like any other data, and says nothing
// when it frees one. So a frame becomes a table when a processor walks it, and is one for as long
// as the entries that led to it still do. Four-level paging only.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "monitors/hooks.h"
#include "sva/policy.h"

namespace monitors {

class PageTables {
 public:
  explicit PageTables(Hardware& hardware) : hardware_(hardware), hooks_(hardware) {}

  // During the trusted boot: a top-level table of the kernel's own. The first is its master copy.
  void add_kernel_root(sva::Physical root);
  // Starts to note walks, which costs time. What is in use now is found by a search.
  void follow();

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
  bool note(sva::Physical table, unsigned level, sva::Physical parent_entry);
  void search();
  void search_below(sva::Physical table, unsigned level);

  Hardware& hardware_;
  std::vector<sva::Physical> kernel_roots_;
  std::vector<sva::Physical> image_tables_;  // what each of those has as its last entry
  std::vector<Link> links_;                  // by the frame's index; empty until followed
  Hooks hooks_;
};

}  // namespace monitors
