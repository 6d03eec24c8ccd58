// Splits a range of kernel addresses by the rights that the page tables give, for what a kernel
// describes in no other way.
#pragma once

#include <vector>

#include "monitors/address_space.h"

namespace monitors {

struct MappedRun {
  sva::VirtualRange bytes;
  Rights rights;
};

// Unmapped pages end a run, and are left out. At most a gigabyte is looked at.
std::vector<MappedRun> mapped_runs(const AddressSpace& space, sva::VirtualRange range);
// The first few only, since the range is hostile and each run costs a copy of the module's symbols.
std::vector<MappedRun> runs_of_module(const AddressSpace& space, sva::VirtualRange range);

}  // namespace monitors
