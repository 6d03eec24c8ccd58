// Guest programs for dma.sh. Each checks every byte that it gets back.
//   heavy-io direct FILE ROUNDS   writes and reads FILE with O_DIRECT, from odd places in memory
//   heavy-io swap MIB ROUNDS      rewrites more memory than the guest has
//   heavy-io echo PORT BYTES      sends back what one TCP client sends, for that client to check
#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <netinet/in.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/uio.h>
#include <unistd.h>

enum { kSector = 512, kWordsInPage = 512, kLongest = 256 * kSector, kFileSize = 8 << 20 };

static uint64_t mix(uint64_t value) {
  value *= 0x9e3779b97f4a7c15;
  return (value ^ value >> 29) * 0xbf58476d1ce4e5b9;
}

static uint64_t* allocate(size_t size) {
  void* memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) err(1, "FAILED: mmap");
  return memory;
}

static void fill(uint64_t* words, size_t count, uint64_t seed) {
  for (size_t i = 0; i < count; ++i) words[i] = seed + i;
}

static void check(const uint64_t* words, size_t count, uint64_t seed, const char* what) {
  for (size_t i = 0; i < count; ++i) {
    if (words[i] != seed + i) errx(1, "FAILED: %s is wrong at word %zu", what, i);
  }
}

// Buffers start and end in the middle of pages, whose other bytes must be left alone.
static void direct(const char* path, uint64_t rounds) {
  const size_t arena_size = 2 * kLongest;
  const int file = open(path, O_RDWR | O_CREAT | O_DIRECT, 0600);
  if (file < 0) err(1, "FAILED: %s", path);
  uint64_t* from = allocate(arena_size);
  for (uint64_t round = 1; round <= rounds; ++round) {
    const uint64_t seed = mix(round);
    const size_t size = (2 + (seed >> 8) % (kLongest / kSector - 1)) * kSector;
    const size_t words = size / 8;
    const size_t start = (seed >> 24) % 16 * kSector / 8;
    const off_t place = (off_t)((seed >> 32) % (kFileSize / kSector) * kSector);
    fill(from + start, words, seed);
    if (pwrite(file, from + start, size, place) != (ssize_t)size) err(1, "FAILED: pwrite");

    // Every other read is into pages that the program has never touched.
    const size_t end = start + words;
    const int is_fresh = round % 2 == 0;
    uint64_t* into = allocate(arena_size);
    if (!is_fresh) fill(into, arena_size / 8, ~seed);
    const struct iovec parts[] = {{into + start, kSector},
                                  {into + start + kSector / 8, size - kSector}};
    const ssize_t got =
        round % 3 == 0 ? preadv(file, parts, 2, place) : pread(file, into + start, size, place);
    if (got != (ssize_t)size) err(1, "FAILED: pread");
    check(into + start, words, seed, "what was read");
    if (!is_fresh) {
      check(into, start, ~seed, "what lies before the buffer");
      check(into + end, arena_size / 8 - end, ~seed + end, "what lies after the buffer");
    }
    munmap(into, arena_size);
  }
}

static void swap(uint64_t mebibytes, uint64_t rounds) {
  const size_t pages = mebibytes * 256;
  uint64_t* memory = allocate(mebibytes << 20);
  for (uint64_t round = 0; round <= rounds; ++round) {
    for (size_t page = 0; page < pages; ++page) {
      uint64_t* words = memory + page * kWordsInPage;
      if (round > 0) check(words, kWordsInPage, mix(page + (round - 1) * pages), "a page");
      if (round < rounds) fill(words, kWordsInPage, mix(page + round * pages));
    }
  }
}

static void echo(uint16_t port, uint64_t limit) {
  const struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(port)};
  const int listener = socket(AF_INET, SOCK_STREAM, 0);
  if (bind(listener, (const struct sockaddr*)&address, sizeof address) != 0 ||
      listen(listener, 1) != 0) {
    err(1, "FAILED: listen");
  }
  puts("heavy-io listens");
  fflush(stdout);
  const int client = accept(listener, NULL, NULL);
  char* buffer = (char*)allocate(kLongest);
  while (limit > 0) {
    const ssize_t size = read(client, buffer, limit < kLongest ? limit : kLongest);
    if (size <= 0 || write(client, buffer, (size_t)size) != size) err(1, "FAILED: echo");
    limit -= (size_t)size;
  }
  // The client closes first, once it has everything.
  if (read(client, buffer, 1) != 0) err(1, "FAILED: the end of the connection");
}

int main(int argc, char** argv) {
  if (argc != 4) errx(2, "FAILED: a mode and two arguments are needed");
  const uint64_t amount = strtoull(argv[3], NULL, 10);
  if (strcmp(argv[1], "direct") == 0) {
    direct(argv[2], amount);
  } else if (strcmp(argv[1], "swap") == 0) {
    swap(strtoull(argv[2], NULL, 10), amount);
  } else if (strcmp(argv[1], "echo") == 0) {
    echo((uint16_t)strtoul(argv[2], NULL, 10), amount);
  } else {
    errx(2, "FAILED: there is no mode %s", argv[1]);
  }
  printf("heavy-io %s is correct\n", argv[1]);
  return 0;
}
