// Where the JIT's code is kept between runs, and how a profiler learns its names.
#pragma once

#include <functional>
#include <string>

#include "cpu-model/engine.h"

namespace tools {

void cache_compiled_code(cpu::EngineOptions& options);
// To /tmp/perf-PID.map, where perf looks. `name_of` gives a kernel address's symbol, if it has one.
void write_perf_map(cpu::EngineOptions& options, std::function<std::string(cpu::Virtual)> name_of);

}  // namespace tools
