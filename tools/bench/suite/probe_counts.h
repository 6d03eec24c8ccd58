// How often each kind of probe and watch is called in each workload.
#pragma once

#include <span>
#include <string>

#include "tools/bench/suite/guest.h"
#include "tools/run/settings.h"

namespace tools::suite {

// Runs the guest on the interpreter, untimed and in a child process, with the policies of
// `settings`. Prints a row for each of `workloads`.
void print_probe_counts(RunSettings settings, const Guest& guest,
                        std::span<const std::string> workloads);

}  // namespace tools::suite
