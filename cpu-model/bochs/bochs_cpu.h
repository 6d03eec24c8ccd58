// Bochs's processor class. Its headers depend on their order.
#pragma once

#include "bochs.h"

#include "cpu/cpu.h"
