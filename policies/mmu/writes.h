// The rules on what may be written: code-write, rodata-write, syscall-table and the gates of idt.
// They hold for physical frames, so an alias, a cleared CR0.WP or a device gains nothing.
#pragma once

#include <optional>
#include <vector>

#include "sva/policy.h"

namespace policies::mmu_rules {

class Writes {
 public:
  explicit Writes(sva::Context& context) : context_(context), guest_(context.guest()) {}

  // Each may throw sva::CannotArm.
  void guard_code();
  void guard_read_only_data();
  void guard_system_calls();
  void guard_gates(sva::Virtual table);

  struct Page {
    sva::Virtual address;
    sva::Physical frame;
  };
  // Those that the last two guard.
  const std::vector<Page>& table_pages() const { return table_pages_; }
  std::optional<sva::Physical> interrupt_table() const { return interrupt_table_; }

 private:
  void watch_page(
      sva::Virtual page,
      const std::function<sva::Verdict(const sva::MemoryAccess&, sva::Virtual)>& watcher);
  std::optional<sva::Virtual> fixed_byte_changed(const sva::MemoryAccess& write,
                                                 sva::Virtual address) const;
  sva::Verdict vet_gates(const sva::MemoryAccess& write, sva::Virtual address) const;

  sva::Context& context_;
  const sva::Guest& guest_;
  sva::SystemCallTable system_calls_;
  std::vector<Page> table_pages_;
  std::optional<sva::Physical> interrupt_table_;
};

}  // namespace policies::mmu_rules
