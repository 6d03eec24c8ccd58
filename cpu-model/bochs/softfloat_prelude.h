// What Bochs's own makefile tells SoftFloat about the host.
#pragma once

#define SOFTFLOAT_FAST_INT64
#define SOFTFLOAT_FAST_DIV32TO16
#define SOFTFLOAT_FAST_DIV64TO32
