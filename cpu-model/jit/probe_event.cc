#include "cpu-model/jit/probe_event.h"

#include <llvm/IR/Module.h>
#include <llvm/Transforms/Utils/Local.h>

#include <vector>

#include "cpu-model/probe.h"

namespace cpu {
namespace {

struct EventUses {
  std::map<std::int64_t, llvm::StoreInst*> stores;
  std::vector<std::pair<std::int64_t, llvm::LoadInst*>> loads;
  bool has_others = false;
};

EventUses uses_of(llvm::AllocaInst& event) {
  EventUses uses;
  std::vector<std::pair<std::int64_t, llvm::Value*>> pointers = {{0, &event}};
  while (!pointers.empty()) {
    const auto [offset, pointer] = pointers.back();
    pointers.pop_back();
    for (llvm::User* user : pointer->users()) {
      auto* step = llvm::dyn_cast<llvm::GetElementPtrInst>(user);
      auto* store = llvm::dyn_cast<llvm::StoreInst>(user);
      if (llvm::APInt distance(64, 0);
          step != nullptr && step->accumulateConstantOffset(event.getDataLayout(), distance)) {
        pointers.emplace_back(offset + distance.getSExtValue(), step);
      } else if (auto* load = llvm::dyn_cast<llvm::LoadInst>(user)) {
        uses.loads.emplace_back(offset, load);
      } else if (store != nullptr && store->getPointerOperand() == pointer) {
        uses.stores[offset] = store;
      } else {
        uses.has_others = true;
      }
    }
  }
  return uses;
}

}  // namespace

llvm::AllocaInst& store_event(llvm::IRBuilder<>& builder, const EventFields& fields) {
  llvm::BasicBlock& entry = builder.GetInsertBlock()->getParent()->getEntryBlock();
  llvm::AllocaInst* event =
      llvm::IRBuilder<>(&entry.front())
          .CreateAlloca(llvm::ArrayType::get(builder.getInt64Ty(), sizeof(ProbeEvent) / 8));
  for (const auto& [offset, value] : fields) {
    builder.CreateStore(value, builder.CreateConstGEP1_64(builder.getInt8Ty(), event, offset));
  }
  return *event;
}

void forward_event_fields(llvm::AllocaInst& event) {
  const EventUses uses = uses_of(event);
  for (const auto& [offset, load] : uses.loads) {
    const auto store = uses.stores.find(offset);
    if (store != uses.stores.end() &&
        store->second->getValueOperand()->getType() == load->getType()) {
      load->replaceAllUsesWith(store->second->getValueOperand());
      load->eraseFromParent();
    }
  }
}

void drop_unread_event(llvm::AllocaInst& event) {
  const EventUses uses = uses_of(event);
  if (uses.has_others || !uses.loads.empty()) return;
  llvm::SmallVector<llvm::WeakTrackingVH> operands;
  for (const auto& [offset, store] : uses.stores) {
    operands.append({store->getValueOperand(), store->getPointerOperand()});
    store->eraseFromParent();
  }
  llvm::RecursivelyDeleteTriviallyDeadInstructionsPermissive(operands);
}

}  // namespace cpu
