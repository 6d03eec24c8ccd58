// A handler finds the interrupted registers in its frame, and may change them there. The kernel
// sees neither, as it reads only what it wrote itself.
#pragma once

#include "policies/ghost/memory.h"
#include "policies/ghost/process.h"

namespace policies::ghost {

// These two do nothing unless the frame is ghost memory.
void show_to_handler(Memory& memory, Space& space, const sva::FramePlaces& places,
                     sva::ThreadRegisters interrupted, Waiting& waiting);
void take_handlers_changes(Memory& memory, Space& space, Waiting& waiting);

sva::ThreadRegisters with_handlers_changes(sva::ThreadRegisters registers, const Waiting& waiting);

}  // namespace policies::ghost
