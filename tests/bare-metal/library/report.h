// What a test kernel says on COM1: a line for each check, and DONE if `test_main` returns.
#pragma once

#include "tests/bare-metal/library/x86.h"

// Each kernel defines it. It runs on CPU 0 with interrupts off, and then the machine powers off.
void test_main();

void check(bool condition, const char* sentence);
void check_equal(u64 actual, u64 expected, const char* sentence);
// For a value that the architecture leaves open, but on which the engines must agree.
void note(const char* what, u64 value);

void put(char letter);
void print(const char* text);
char get();
[[noreturn]] void power_off();
