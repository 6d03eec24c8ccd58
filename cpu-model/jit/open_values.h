// Values that differ from one process to the next, such as frames and the addresses of probes'
// state. Code that leaves them open can be kept on disk. The optimiser learns nothing about them,
// but that two with one index are equal.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <cstddef>

namespace cpu {

llvm::Value* open_value(llvm::IRBuilder<>& builder, std::size_t index);
// After optimising: these, and external variables that are not weak, become 64-bit holes.
void make_holes_of_values(llvm::Module& module);

}  // namespace cpu
