// A ProbeEvent in IR. A probe reads few of its fields, and the rest must go before the fragment
// joins its region: there, each would keep a guest register alive.
#pragma once

#include <llvm/IR/IRBuilder.h>

#include <cstdint>
#include <map>

namespace cpu {

// By their offsets in the event.
using EventFields = std::map<std::int64_t, llvm::Value*>;

llvm::AllocaInst& store_event(llvm::IRBuilder<>& builder, const EventFields& fields);
// Replaces each load of a whole field by its value. Probes never write their event.
void forward_event_fields(llvm::AllocaInst& event);
// If nothing reads it any more.
void drop_unread_event(llvm::AllocaInst& event);

}  // namespace cpu
