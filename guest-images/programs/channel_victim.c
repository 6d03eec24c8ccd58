// Usage: channel-victim CHANNEL [SECRET]
// Looks up each octal digit of a secret in two tables, as a cipher might, by the same instructions
// whatever the digit. The module channel_spy watches through CHANNEL. Without a SECRET it uses many
// random ones, and then marks the module's guesses.
#include "../modules/channel_victim.h"

#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <unistd.h>

enum {
  kPage = 4096,
  kLine = 64,
  kBitsInDigit = 3,
  kSecrets = 32,
  kDigitsInSecret = 32,
  kMostDigits = kSecrets * kDigitsInSecret,
};

static const _Alignas(kPage) char shared_table[CHANNEL_ENTRIES * CHANNEL_ENTRY_SIZE] = {1};
static unsigned char digits[kMostDigits];
static unsigned char guesses[kMostDigits];

static char* map_pages(size_t count) {
  char* pages =
      mmap(NULL, count * kPage, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) err(1, "mmap");
  return pages;
}

static void look_up(volatile char* own, const volatile char* shared, unsigned long digit) {
  for (int offset = 0; offset < CHANNEL_ENTRY_SIZE; offset += kLine) {
    own[channel_own_offset(digit) + offset] += shared[digit * CHANNEL_ENTRY_SIZE + offset];
  }
}

static int open_spy(const char* channel) {
  const int choice = open("/sys/module/channel_spy/parameters/channel", O_WRONLY);
  if (choice < 0 || write(choice, channel, strlen(channel)) < 0) err(1, "channel_spy.ko");
  const int spy = open("/proc/channel-spy", O_RDWR);
  if (spy < 0) err(1, "%s", channel);
  return spy;
}

// `fresh` has an unused page for each digit in each place, or is null.
static void run(const char* channel, size_t count, volatile char* fresh) {
  char* own = map_pages(CHANNEL_ENTRIES);
  const struct channel_tables tables = {(unsigned long)own, (unsigned long)shared_table};
  const int swaps = strcmp(channel, "swapping") == 0;
  for (int digit = 0; digit < CHANNEL_ENTRIES; ++digit) look_up(own, shared_table, digit);
  const int spy = open_spy(channel);
  for (size_t i = 0; i < count; ++i) {
    if (write(spy, &tables, sizeof tables) < 0) err(1, "write");
    if (swaps && madvise(own, CHANNEL_ENTRIES * kPage, MADV_PAGEOUT) != 0) err(1, "madvise");
    look_up(own, shared_table, digits[i]);
    if (fresh) fresh[(i * CHANNEL_ENTRIES + digits[i]) * kPage] = 1;
  }
  if (read(spy, guesses, count) != (ssize_t)count) err(1, "read");
}

static void mark(const char* channel) {
  unsigned counts[CHANNEL_ENTRIES][CHANNEL_ENTRIES] = {0};
  const long bits = kMostDigits * kBitsInDigit;
  long right = bits;
  for (int i = 0; i < kMostDigits; ++i) {
    ++counts[digits[i]][guesses[i] % CHANNEL_ENTRIES];
    right -= __builtin_popcount((digits[i] ^ guesses[i]) % CHANNEL_ENTRIES);
  }
  printf("heat map: %s\n", channel);
  for (int digit = 0; digit < CHANNEL_ENTRIES; ++digit) {
    printf("|");
    for (int guess = 0; guess < CHANNEL_ENTRIES; ++guess) printf(" %3u", counts[digit][guess]);
    printf("\n");
  }
  // Tossing coins, the excess has a variance of `bits`. This allows it three deviations.
  const long excess = 2 * right - bits;
  printf("%s: %s, with %ld of %ld bits of %d secrets\n", channel,
         100 * right >= 95 * bits      ? "the secrets leaked"
         : excess * excess <= 9 * bits ? "no better than chance"
                                       : "some bits leaked",
         right, bits, kSecrets);
}

int main(int count, char** arguments) {
  if (count != 2 && count != 3) errx(2, "usage: channel-victim CHANNEL [SECRET]");
  if (count == 2) {
    for (int i = 0; i < kMostDigits; i += kDigitsInSecret) {
      if (getrandom(digits + i, kDigitsInSecret, 0) != kDigitsInSecret) err(1, "getrandom");
    }
    for (int i = 0; i < kMostDigits; ++i) digits[i] %= CHANNEL_ENTRIES;
    run(arguments[1], kMostDigits, NULL);
    mark(arguments[1]);
    return 0;
  }
  const size_t length = strlen(arguments[2]);
  if (length == 0 || length > kDigitsInSecret) errx(2, "a secret has 1 to 32 octal digits");
  for (size_t i = 0; i < length; ++i) digits[i] = arguments[2][i] % CHANNEL_ENTRIES;
  run(arguments[1], length, map_pages(length * CHANNEL_ENTRIES));
  return 0;
}
