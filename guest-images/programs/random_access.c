// Usage: random-access PASSES
// Apparition's microbenchmark: passes over an 8 MB array of 64-byte elements in one random order,
// and stores in each the index of the one before. It checks the array at the end.
#include <err.h>
#include <stdint.h>
#include <stdlib.h>

enum { kElements = (8 << 20) / 64 };

struct element {
  _Alignas(64) uint32_t previous;
};

int main(int count, char** arguments) {
  const long passes = count == 2 ? strtol(arguments[1], NULL, 10) : 0;
  if (passes < 1) errx(2, "usage: random-access PASSES");
  volatile struct element* array = aligned_alloc(64, kElements * sizeof *array);
  uint32_t* order = calloc(kElements, sizeof *order);
  if (!array || !order) err(1, "memory");
  for (uint32_t i = 0; i < kElements; ++i) {
    const uint32_t other = random() % (i + 1);
    order[i] = order[other];
    order[other] = i;
  }
  for (long pass = 0; pass < passes; ++pass) {
    for (uint32_t i = 0, previous = 0; i < kElements; previous = order[i++]) {
      array[order[i]].previous = previous;
    }
  }
  for (uint32_t i = 1; i < kElements; ++i) {
    if (array[order[i]].previous != order[i - 1]) errx(1, "element %u is wrong", order[i]);
  }
  return 0;
}
