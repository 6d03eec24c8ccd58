#include "cpu-model/jit/fragment_check.h"

#include <llvm/ADT/DepthFirstIterator.h>
#include <llvm/ADT/MapVector.h>
#include <llvm/Analysis/CFG.h>
#include <llvm/Analysis/ValueTracking.h>
#include <llvm/IR/CFG.h>
#include <llvm/IR/Dominators.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/Module.h>

#include <algorithm>

#include "cpu-model/jit/state_layout.h"

namespace cpu {
namespace {

bool any_meets(const std::vector<Field>& fields, std::int64_t offset, std::int64_t size) {
  return std::ranges::any_of(fields, [&](Field field) { return field.meets(offset, size); });
}

std::int64_t bytes_in(const std::vector<Field>& fields, std::int64_t offset, std::int64_t size) {
  std::int64_t covered = 0;
  for (const Field field : fields) {
    covered += std::max<std::int64_t>(
        0, std::min(field.offset + field.size, offset + size) - std::max(field.offset, offset));
  }
  return covered;
}

class Checker {
 public:
  explicit Checker(Fragment& fragment)
      : fragment_(fragment), sizes_(fragment.function->getParent()->getDataLayout()) {}

  bool check() { return follow(*fragment_.function->getArg(0), 0, true) && order_effects(); }

 private:
  // Accounts for every use of a pointer into the Cpu. If it is not `exact`, `offset` is only its
  // constant part.
  bool follow(llvm::Value& pointer, std::int64_t offset, bool exact) {
    if (!state_pointers_.insert(&pointer).second) return true;
    return llvm::all_of(pointer.uses(), [&](llvm::Use& use) { return allow(use, offset, exact); });
  }

  bool allow(llvm::Use& use, std::int64_t offset, bool exact) {
    llvm::User* user = use.getUser();
    if (auto* step = llvm::dyn_cast<llvm::GetElementPtrInst>(user)) {
      llvm::MapVector<llvm::Value*, llvm::APInt> variable;
      llvm::APInt constant(64, 0);
      return step->collectOffset(sizes_, 64, variable, constant) &&
             follow(*step, offset + constant.getSExtValue(), exact && variable.empty());
    }
    if (llvm::isa<llvm::PHINode, llvm::SelectInst>(user)) {
      fragment_.chooses_vector_register = true;
      return layout_.vector_registers.holds(offset, 1) && follow(*user, offset, false);
    }
    if (auto* load = llvm::dyn_cast<llvm::LoadInst>(user)) {
      if (exact && offset == layout_.fast_view.offset) {
        fragment_.fast_view_loads.push_back(load);
        return true;
      }
      return allow_access(use, offset, exact, size_of(*load), false);
    }
    if (auto* store = llvm::dyn_cast<llvm::StoreInst>(user)) {
      return &use == &store->getOperandUse(llvm::StoreInst::getPointerOperandIndex()) &&
             allow_access(use, offset, exact, size_of(*store->getValueOperand()), true);
    }
    if (auto* bulk = llvm::dyn_cast<llvm::MemIntrinsic>(user)) {
      auto* length = llvm::dyn_cast<llvm::ConstantInt>(bulk->getLength());
      return length != nullptr &&
             allow_access(use, offset, exact, length->getSExtValue(), use.getOperandNo() == 0);
    }
    return false;
  }

  bool allow_access(llvm::Use& use, std::int64_t offset, bool exact, std::int64_t size,
                    bool writes) {
    if (layout_.vector_registers.holds(offset, size)) {
      fragment_.vector_accesses.push_back({&use, offset});
      return true;
    }
    if (!exact || any_meets(layout_.stale, offset, size)) return false;
    const std::int64_t in_slots =
        bytes_in(layout_.carried, offset, size) + bytes_in(layout_.scratch, offset, size);
    if (layout_.vector_temporary.holds(offset, size)) {
      fragment_.temporary_accesses.push_back({&use, offset});
    } else if (in_slots == size && !llvm::isa<llvm::MemIntrinsic>(use.getUser())) {
      fragment_.slot_accesses.push_back({&use, offset});
    } else {
      return in_slots == 0 && (!writes || layout_.event_mask.holds(offset, size));
    }
    harmless_.insert(&use);
    return true;
  }

  std::int64_t size_of(const llvm::Value& value) const {
    return static_cast<std::int64_t>(sizes_.getTypeStoreSize(value.getType()));
  }

  // Whether the memory behind this operand outlives a side exit.
  bool lasts(const llvm::Use& pointer) const {
    llvm::SmallVector<const llvm::Value*> objects;
    llvm::getUnderlyingObjects(pointer, objects, nullptr, /*MaxLookup=*/0);
    return !harmless_.contains(&pointer) && !llvm::all_of(objects, [&](const llvm::Value* object) {
      return llvm::isa<llvm::AllocaInst>(object) || object == fragment_.function->getArg(1);
    });
  }

  static const llvm::Use* written_by(const llvm::Instruction& instruction) {
    if (llvm::isa<llvm::StoreInst>(instruction)) return &instruction.getOperandUse(1);
    return llvm::isa<llvm::MemIntrinsic>(instruction) ? &instruction.getOperandUse(0) : nullptr;
  }

  bool has_effect(const llvm::Instruction& instruction) const {
    if (const llvm::Use* pointer = written_by(instruction)) return lasts(*pointer);
    if (const auto* intrinsic = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction)) {
      return !intrinsic->isAssumeLikeIntrinsic() && instruction.mayWriteToMemory();
    }
    // The calls that are left are to SoftFloat and for flags.
    return !llvm::isa<llvm::CallBase>(instruction) && instruction.mayWriteToMemory();
  }

  bool may_see(const llvm::Instruction& reader, const llvm::StoreInst& store) const {
    if (const auto* load = llvm::dyn_cast<llvm::LoadInst>(&reader)) {
      const llvm::Use& pointer = load->getOperandUse(0);
      // The Cpu and the guest's memory do not overlap.
      return lasts(pointer) && state_pointers_.contains(pointer) ==
                                   state_pointers_.contains(store.getPointerOperand());
    }
    return llvm::isa<llvm::MemTransferInst>(reader);
  }

  // CALL pushes before it checks its target, for instance.
  bool hold_back(llvm::Instruction& effect, const llvm::DominatorTree& tree) const {
    auto* store = llvm::dyn_cast<llvm::StoreInst>(&effect);
    if (store == nullptr || !tree.dominates(store->getParent(), fragment_.finish)) return false;
    for (const llvm::Instruction& other : llvm::instructions(*fragment_.function)) {
      if (!tree.dominates(fragment_.probes, other.getParent()) &&
          (may_see(other, *store) || (&other != store && has_effect(other))) &&
          llvm::isPotentiallyReachable(store, &other, nullptr, &tree)) {
        return false;
      }
    }
    if (llvm::any_of(llvm::successors(store->getParent()), [&](llvm::BasicBlock* next) {
          return llvm::isPotentiallyReachable(next, store->getParent(), nullptr, &tree);
        })) {
      return false;
    }
    store->moveBefore(fragment_.finish->getTerminator());
    return true;
  }

  bool order_effects() {
    std::vector<llvm::Instruction*> effects;
    for (llvm::Instruction& instruction : llvm::instructions(*fragment_.function)) {
      if (has_effect(instruction)) effects.push_back(&instruction);
    }
    if (effects.empty()) return true;
    fragment_.has_effect = true;
    llvm::df_iterator_default_set<llvm::BasicBlock*> before_exit;
    for (llvm::BasicBlock* block :
         llvm::inverse_depth_first_ext(fragment_.side_exit, before_exit)) {
      static_cast<void>(block);
    }
    const llvm::DominatorTree tree(*fragment_.function);
    for (llvm::Instruction* effect : effects) {
      const bool in_probe = tree.dominates(fragment_.probes, effect->getParent());
      if (before_exit.contains(effect->getParent()) && (in_probe || !hold_back(*effect, tree))) {
        return false;
      }
      if (in_probe) continue;
      const llvm::Use* pointer = written_by(*effect);
      if (pointer == nullptr) return false;
      if (!state_pointers_.contains(*pointer)) fragment_.guest_writes.push_back(effect);
    }
    return true;
  }

  Fragment& fragment_;
  const llvm::DataLayout& sizes_;
  const StateLayout& layout_ = StateLayout::get();
  llvm::SmallPtrSet<const llvm::Value*, 32> state_pointers_;
  llvm::SmallPtrSet<const llvm::Use*, 32> harmless_;
};

}  // namespace

bool check_fragment(Fragment& fragment) {
  return Checker(fragment).check();
}

}  // namespace cpu
