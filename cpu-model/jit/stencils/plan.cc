#include "cpu-model/jit/stencils/plan.h"

#include <optional>

namespace cpu {
namespace {

class Planner {
 public:
  Planner(Mode mode, StencilStore& store) : mode_(mode), store_(store) {}

  bool is_complete() const { return is_complete_; }

  void choose(Instruction instruction, std::int64_t next_offset, PlannedInstruction& plan) {
    plan.tests_cues = instruction.probes != nullptr && instruction.probes->all_have_cues();
    if (plan.tests_cues) instruction.probes = nullptr;
    plan.stencil = plan.address_stencil = nullptr;
    std::uint16_t fixed = 0;
    do {
      if (plan.stencil != nullptr) fixed |= plan.stencil->facts.fixed_registers;
      const std::optional<ShapedInstruction> shaped =
          shape_of(instruction, mode_, next_offset, fixed);
      if (!shaped) return;
      plan.shaped = *shaped;
      plan.stencil = find(plan.shaped);
      if (plan.stencil == nullptr) return;
    } while ((plan.stencil->facts.fixed_registers & plan.shaped.open_registers) != 0);
    if (!plan.stencil->facts.uses_address) return;
    plan.address = shape_of_address(instruction, next_offset);
    plan.address_stencil = find(plan.address);
    if (plan.address_stencil == nullptr) plan.stencil = nullptr;
  }

  // The flags must be right at the block's end, and wherever the interpreter may take over.
  void drop_dead_flags(std::span<PlannedInstruction> planned) {
    bool are_live = true;
    for (auto plan = planned.rbegin(); plan != planned.rend(); ++plan) {
      if (plan->stencil != nullptr && !are_live && plan->stencil->facts.writes_flags) {
        narrow(*plan, [](Shape& shape) { shape.flags_are_dead = true; });
      }
      const StencilFacts* facts = plan->stencil != nullptr ? &plan->stencil->facts : nullptr;
      are_live = facts == nullptr || plan->may_exit() || facts->reads_flags ||
                 (are_live && !facts->replaces_flags);
    }
  }

  void tell_flag_readers(std::span<PlannedInstruction> planned) {
    FlagsKind kind = FlagsKind::kUnknown;
    for (PlannedInstruction& plan : planned) {
      if (plan.stencil != nullptr && plan.stencil->facts.reads_flags &&
          kind != FlagsKind::kUnknown) {
        narrow(plan, [kind](Shape& shape) { shape.flags_kind = kind; });
      }
      if (plan.stencil == nullptr || plan.shaped.shape.flags_are_dead) {
        kind = FlagsKind::kUnknown;
      } else if (plan.stencil->facts.flags_kind != FlagsKind::kUnchanged) {
        kind = plan.stencil->facts.flags_kind;
      }
      plan.flags_kind = kind;
    }
  }

 private:
  const Stencil* find(const ShapedInstruction& shaped) {
    const StencilStore::Answer answer = store_.find(shaped.shape, shaped.probes);
    is_complete_ &= !answer.is_coming;
    return answer.stencil;
  }

  template <typename Change>
  void narrow(PlannedInstruction& plan, Change change) {
    const Shape general = plan.shaped.shape;
    change(plan.shaped.shape);
    if (const Stencil* stencil = find(plan.shaped)) {
      plan.stencil = stencil;
    } else {
      plan.shaped.shape = general;
    }
  }

  Mode mode_;
  StencilStore& store_;
  bool is_complete_ = true;
};

}  // namespace

bool plan(const Block& block, Mode mode, StencilStore& store,
          std::vector<PlannedInstruction>& planned) {
  Planner planner(mode, store);
  planned.resize(block.instructions.size());
  auto next_offset = static_cast<std::int64_t>(block.address.page_offset());
  for (std::size_t n = 0; n < planned.size(); ++n) {
    next_offset += block.instructions[n].size();
    planner.choose(block.instructions[n], next_offset, planned[n]);
  }
  if (planner.is_complete()) planner.drop_dead_flags(planned);
  if (planner.is_complete()) planner.tell_flag_readers(planned);
  return planner.is_complete();
}

}  // namespace cpu
