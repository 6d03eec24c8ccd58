// Opens each translation unit of Bochs's sources, with everything that any of them asks of cpu.h.
#pragma once

#define NEED_CPU_REG_SHORTCUTS 1
#define NEED_CPU_TEMPLATE_METHODS 1
#define USE_estimateDiv128To64
#include "cpu-model/bochs/bochs_cpu.h"

#undef BX_FATAL
#define BX_FATAL BX_PANIC
