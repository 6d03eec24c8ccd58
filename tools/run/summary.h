// What is said on stderr when a run or a replay is over.
#pragma once

#include <span>

#include "emulator/machine.h"
#include "emulator/store/run_log.h"
#include "monitors/monitor.h"
#include "tools/exit_status.h"
#include "tools/run/settings.h"

namespace tools {

// Says what the guest was, and where each of `choices` armed. What could not arm is logged too, and
// gives the status.
ExitStatus report_arming(std::span<const PolicyChoice> choices, const monitors::Summary& summary,
                         emulator::store::RunLog& log);

// `steps` and `elapsed` are those of this process.
// A run that is saved may yet start the programs that it has not.
ExitStatus report_protection(const monitors::ProtectionSummary& summary, bool is_saved);

void say_statistics(emulator::Machine& machine, cpu::Engine engine, cpu::Steps steps,
                    Seconds elapsed);

// At the start, so that even a run that is killed shows them. report_arming adds the counts.
void log_relaxations(std::span<const PolicyChoice> choices, emulator::store::RunLog& log);
// Such as "rule idt of mmu was off, which let 2 violations pass".
std::string describe(const emulator::store::Relaxation& relaxation);

}  // namespace tools
