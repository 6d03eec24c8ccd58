// A handler finds the interrupted registers in its frame, and may change them there. The kernel
// sees neither, as it reads only what it wrote itself. A call may save and load them in the same
// form.
#pragma once

#include "policies/ghost/memory.h"
#include "policies/ghost/process.h"

namespace policies::ghost {

// These two do nothing unless the frame is ghost memory.
void show_to_handler(Memory& memory, Space& space, const sva::FramePlaces& places,
                     sva::ThreadRegisters interrupted, Waiting& waiting);
void take_handlers_changes(Memory& memory, Space& space, Waiting& waiting);

void add_handlers_changes(const Waiting& waiting, sva::ThreadRegisters& registers);

// Each is false if the context is away, and the second also if no call saved it.
bool save_context(Memory& memory, Space& space, const sva::ContextPlaces& places,
                  const sva::ThreadRegisters& registers);
bool load_context(Memory& memory, Space& space, const sva::ContextPlaces& places,
                  sva::ThreadRegisters& registers);

}  // namespace policies::ghost
