// Tells which kernel a guest runs, at the moment that every 64-bit kernel passes early in its boot:
// when it gives the processor its system-call entry. A new adapter is listed in recognition.cc.
#pragma once

#include <memory>

#include "monitors/guest_os.h"
#include "monitors/kernel.h"

namespace monitors {

// Null for an unknown kernel. `write` is the instruction that sets LSTAR. Takes tens of
// milliseconds.
std::unique_ptr<Kernel> recognise(const Hardware& hardware, const sva::Instruction& write,
                                  const SymbolFiles& files);

std::unique_ptr<GuestOs> make_adapter(Hardware& hardware, const Kernel& kernel, GuestEvents events);

}  // namespace monitors
