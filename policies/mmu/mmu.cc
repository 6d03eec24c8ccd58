// mmu: what the kernel's page tables and registers promise at the end of boot stays true, whatever
// the kernel does to them later. The rules are listed at the end of this file.
#include "policies/mmu/mmu.h"

#include <memory>
#include <optional>

#include "policies/mmu/mappings.h"
#include "policies/mmu/registers.h"
#include "policies/mmu/reports.h"
#include "policies/mmu/writes.h"

namespace policies {
namespace {

using mmu_rules::try_arming;

class Mmu final : public sva::Policy {
 public:
  void arm(sva::Context& context) override {
    const sva::Guest& guest = context.guest();
    mmu_rules::Writes& writes = writes_.emplace(context);
    const bool guards_code = try_arming(context, {"code-write"}, [&] { writes.guard_code(); });
    if (!try_arming(context, {"rodata-write"}, [&] { writes.guard_read_only_data(); }) &&
        !guards_code) {
      guest.require(sva::Knowledge::kImageCode);
    }
    if (guards_code) {
      try_arming(context, {"code-write (for modules)"},
                 [&] { guest.require(sva::Knowledge::kModulePatching); });
    }
    try_arming(context, {"syscall-table"}, [&] { writes.guard_system_calls(); });

    registers_.emplace(context).arm();
    try_arming(context, {"idt"}, [&] { writes.guard_gates(); });
    mappings_.emplace(context, writes).arm();
  }

  void visit(sva::StateVisitor& visitor) override { registers_->visit(visitor); }

 private:
  std::optional<mmu_rules::Writes> writes_;
  std::optional<mmu_rules::Registers> registers_;
  std::optional<mmu_rules::Mappings> mappings_;
};

}  // namespace

sva::PolicyDefinition mmu() {
  return {.name = "mmu",
          .summary = "the kernel's code, page tables and entry points stay as they should be",
          .make = [] { return std::make_unique<Mmu>(); },
          .rules = {
              {"code-write",
               "Kernel code changes only at the sites, and to the bytes, of honest patching."},
              {"rodata-write", "Nothing writes the read-only data of the kernel or its modules."},
              {"remap",
               "The addresses of kernel code, read-only data and entry tables keep their frames."},
              {"foreign-code", "The kernel runs only code that came by an honest road."},
              {"user-code", "The kernel never runs a page of user memory."},
              {"user-exposure",
               "User mode never reaches a page table, kernel code or the interrupt table."},
              {"root-table", "CR3 takes only a top-level table that maps this kernel."},
              {"protection-bit", "Paging, write protection, SMEP, SMAP and NX stay on."},
              {"idt", "The interrupt table stays where it is, and its gates lead where they did."},
              {"syscall-msr", "The registers that say where system calls enter keep their values."},
              {"syscall-table", "The system-call table keeps its handlers."},
          }};
}

}  // namespace policies
