// The guest's registers as local variables of a region, which the optimiser turns into SSA values.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <cstdint>
#include <vector>

#include "cpu-model/jit/fragment.h"
#include "cpu-model/jit/state_layout.h"

namespace cpu {

class Slots {
 public:
  // Declares and loads them where `builder` stands, which is the region's entry.
  Slots(llvm::IRBuilder<>& builder, llvm::Value* cpu);

  llvm::Value* address_of(Field field);  // in the Cpu itself
  llvm::Value* get(Field field);
  void set(Field field, llvm::Value* value);

  // Points a fragment at the variables, now that it is part of the region. Gives those that it
  // changes and that outlive it.
  std::vector<llvm::AllocaInst*> adopt(const Fragment& fragment);
  // Stores each variable that any fragment changes.
  void write_back();

 private:
  struct Slot {
    Field field;
    llvm::AllocaInst* variable;
    bool carried;
    bool changed = false;
  };

  llvm::Value* read(std::int64_t offset, std::int64_t size);
  void write(std::int64_t offset, llvm::Value* value, std::vector<llvm::AllocaInst*>& changed);
  llvm::Value* shift(llvm::Value* value, std::int64_t bytes_left, llvm::IntegerType* type);

  llvm::IRBuilder<>& builder_;
  llvm::Value* cpu_;
  std::vector<Slot> slots_;
  llvm::Value* vector_temporary_;
  llvm::Value* fast_view_;
};

}  // namespace cpu
