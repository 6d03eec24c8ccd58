// Guest code written in assembly beside the test that runs it.
#pragma once

#include <cstdint>

#include "tests/cpu-model/test_machine.h"

// Gives the Bytes of position-independent AT&T assembly. Labels must be numbers.
#define GUEST_CODE(assembly)                                                              \
  ([]() __attribute__((noinline)) {                                                       \
    const std::uint8_t* start = nullptr;                                                  \
    const std::uint8_t* end = nullptr;                                                    \
    asm volatile(".pushsection .rodata\n 9998:\n" assembly "\n 9999:\n .popsection\n");   \
    asm volatile("lea 9998b(%%rip), %0\n lea 9999b(%%rip), %1" : "=r"(start), "=r"(end)); \
    return cpu::test::Bytes(start, end);                                                  \
  }())
