#include "cpu-model/jit/slots.h"

#include <llvm/IR/Module.h>

#include <algorithm>

namespace cpu {
namespace {

// The fast-path TLB changes only outside regions, so repeated look-ups can be merged.
void mark_loads_invariant(llvm::Value& pointer) {
  for (llvm::User* user : pointer.users()) {
    if (auto* load = llvm::dyn_cast<llvm::LoadInst>(user)) {
      load->setMetadata(llvm::LLVMContext::MD_invariant_load,
                        llvm::MDNode::get(load->getContext(), {}));
    } else if (llvm::isa<llvm::GetElementPtrInst>(user)) {
      mark_loads_invariant(*user);
    }
  }
}

}  // namespace

Slots::Slots(llvm::IRBuilder<>& builder, llvm::Value* cpu, llvm::Value* fast_view)
    : builder_(builder), cpu_(cpu), fast_view_(fast_view) {
  const StateLayout& layout = StateLayout::get();
  for (const bool carried : {true, false}) {
    for (const Field field : carried ? layout.carried : layout.scratch) {
      llvm::IntegerType* type = builder_.getIntNTy(8 * field.size);
      slots_.push_back({field, builder_.CreateAlloca(type), carried ? address_of(field) : nullptr});
      builder_.CreateStore(llvm::ConstantInt::get(type, 0), slots_.back().variable);
    }
  }
  llvm::AllocaInst* temporary = builder_.CreateAlloca(
      llvm::ArrayType::get(builder_.getInt8Ty(), layout.vector_temporary.size));
  temporary->setAlignment(llvm::Align(layout.vector_temporary.size));
  vector_temporary_ = temporary;
  if (fast_view_ == nullptr) {
    fast_view_ = builder_.CreateLoad(builder_.getPtrTy(), address_of(layout.fast_view));
  }
}

void Slots::move_home(Field field, llvm::Value* home) {
  for (Slot& slot : slots_) {
    if (slot.field.offset == field.offset) slot.home = home;
  }
}

void Slots::assume(Field field, llvm::Value* value) {
  set(field, value);
  forget(field);
}

void Slots::forget(Field fields) {
  for (Slot& slot : slots_) {
    if (fields.holds(slot.field.offset, slot.field.size)) slot.unwritten = false;
  }
}

llvm::Value* Slots::address_of(Field field) {
  return builder_.CreateConstInBoundsGEP1_64(builder_.getInt8Ty(), cpu_, field.offset);
}

llvm::Value* Slots::get(Field field) {
  return read(field.offset, field.size);
}

void Slots::set(Field field, llvm::Value* value) {
  write(field.offset, value);
}

// Moves the bytes of an integer, and cuts or widens it to `type`.
llvm::Value* Slots::shift(llvm::Value* value, std::int64_t bytes_left, llvm::IntegerType* type) {
  if (bytes_left < 0) value = builder_.CreateLShr(value, -8 * bytes_left);
  value = builder_.CreateZExtOrTrunc(value, type);
  return bytes_left > 0 ? builder_.CreateShl(value, 8 * bytes_left) : value;
}

// An access may be to part of a variable, such as AH, or to several that the compiler merged.
llvm::Value* Slots::read(std::int64_t offset, std::int64_t size) {
  llvm::Value* value = nullptr;
  for (const Slot& slot : slots_) {
    if (!slot.field.meets(offset, size)) continue;
    llvm::Value* whole = builder_.CreateLoad(slot.variable->getAllocatedType(), slot.variable);
    llvm::Value* part = shift(whole, slot.field.offset - offset, builder_.getIntNTy(8 * size));
    value = value == nullptr ? part : builder_.CreateOr(value, part);
  }
  return value;
}

void Slots::write(std::int64_t offset, llvm::Value* value) {
  const std::int64_t size = value->getType()->getIntegerBitWidth() / 8;
  for (Slot& slot : slots_) {
    if (!slot.field.meets(offset, size)) continue;
    auto* type = llvm::cast<llvm::IntegerType>(slot.variable->getAllocatedType());
    llvm::Value* whole = shift(value, offset - slot.field.offset, type);
    if (!Field{offset, size}.holds(slot.field.offset, slot.field.size)) {
      llvm::Value* written = shift(llvm::Constant::getAllOnesValue(value->getType()),
                                   offset - slot.field.offset, type);
      llvm::Value* old = builder_.CreateLoad(type, slot.variable);
      whole = builder_.CreateOr(builder_.CreateAnd(old, builder_.CreateNot(written)), whole);
    }
    builder_.CreateStore(whole, slot.variable);
    slot.unwritten = slot.home != nullptr;
  }
}

void Slots::adopt(const Fragment& fragment) {
  const llvm::IRBuilderBase::InsertPointGuard guard(builder_);
  const llvm::DataLayout& sizes = fragment.function->getParent()->getDataLayout();
  for (const auto [pointer, offset] : fragment.temporary_accesses) {
    builder_.SetInsertPoint(llvm::cast<llvm::Instruction>(pointer->getUser()));
    pointer->set(
        builder_.CreateConstInBoundsGEP1_64(builder_.getInt8Ty(), vector_temporary_,
                                            offset - StateLayout::get().vector_temporary.offset));
  }
  for (llvm::LoadInst* load : fragment.fast_view_loads) {
    mark_loads_invariant(*load);
    load->replaceAllUsesWith(fast_view_);
  }
  for (const auto [pointer, offset] : fragment.slot_accesses) {
    auto* access = llvm::cast<llvm::Instruction>(pointer->getUser());
    builder_.SetInsertPoint(access);
    llvm::Type* type = llvm::getLoadStoreType(access);
    const auto size = static_cast<std::int64_t>(sizes.getTypeStoreSize(type));
    if (llvm::isa<llvm::LoadInst>(access)) {
      access->replaceAllUsesWith(builder_.CreateBitOrPointerCast(read(offset, size), type));
    } else {
      write(offset,
            builder_.CreateBitOrPointerCast(access->getOperand(0), builder_.getIntNTy(8 * size)));
    }
    access->eraseFromParent();
  }
}

void Slots::load_all() {
  for (Slot& slot : slots_) {
    if (slot.home == nullptr) continue;
    builder_.CreateStore(builder_.CreateLoad(slot.variable->getAllocatedType(), slot.home),
                         slot.variable);
    slot.unwritten = false;
  }
}

Slots::Unwritten Slots::unwritten() {
  Unwritten values;
  for (const Slot& slot : slots_) {
    if (slot.unwritten) values.emplace_back(slot.home, get(slot.field));
  }
  return values;
}

std::size_t Slots::unwritten_count() const {
  return std::ranges::count(slots_, true, &Slot::unwritten);
}

void Slots::write_back(const Unwritten& values) {
  for (const auto& [home, value] : values) builder_.CreateStore(value, home);
}

void Slots::write_all_back() {
  write_back(unwritten());
  for (Slot& slot : slots_) slot.unwritten = false;
}

}  // namespace cpu
