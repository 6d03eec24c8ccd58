// The guest's registers as local variables of a region, which the optimiser turns into SSA values.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <cstdint>
#include <utility>
#include <vector>

#include "cpu-model/jit/fragment.h"
#include "cpu-model/jit/state_layout.h"

namespace cpu {

// The Cpu's own copy of a register is written late, and not at all if it changes again first.
class Slots {
 public:
  using Unwritten = std::vector<std::pair<llvm::Value*, llvm::Value*>>;  // where, and what

  // Declares them where `builder` stands, which is the region's entry.
  Slots(llvm::IRBuilder<>& builder, llvm::Value* cpu, llvm::Value* fast_view = nullptr);

  llvm::Value* address_of(Field field);  // in the Cpu itself
  llvm::Value* get(Field field);
  void set(Field field, llvm::Value* value);
  // Points a fragment at the variables, now that it is part of the region.
  void adopt(const Fragment& fragment);

  // For stencils: where the Cpu has this one, what it is known to hold, and what it need not get.
  void move_home(Field field, llvm::Value* home);
  void assume(Field field, llvm::Value* value);
  void forget(Field fields);

  void load_all();
  // The present values of those that the Cpu does not have yet.
  Unwritten unwritten();
  std::size_t unwritten_count() const;
  void write_back(const Unwritten& values);
  void write_all_back();

 private:
  struct Slot {
    Field field;
    llvm::AllocaInst* variable;
    llvm::Value* home;  // null for scratch
    bool unwritten = false;
  };

  llvm::Value* read(std::int64_t offset, std::int64_t size);
  void write(std::int64_t offset, llvm::Value* value);
  llvm::Value* shift(llvm::Value* value, std::int64_t bytes_left, llvm::IntegerType* type);

  llvm::IRBuilder<>& builder_;
  llvm::Value* cpu_;
  std::vector<Slot> slots_;
  llvm::Value* vector_temporary_;
  llvm::Value* fast_view_;
};

}  // namespace cpu
