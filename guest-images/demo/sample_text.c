// sample-text BYTES: prints that many bytes of made-up prose, the same every time. It compresses
// about as well as English does, and costs little to make, so it suits benchmarks.
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { kWordCount = 4096, kWordSpace = 16, kLineLength = 72, kBlockSize = 1 << 16 };

struct Word {
  char letters[kWordSpace - 1];
  uint8_t length;
};

static uint64_t next_random(uint64_t* state) {
  *state = *state * 6364136223846793005U + 1442695040888963407U;
  return *state >> 32;
}

// Early words are the common ones, so they are short.
static void invent_words(struct Word* words, uint64_t* random) {
  static const char kConsonants[] = "ttnnsshhrrdlcmwfgpbv";
  static const char kVowels[] = "eeeaaooiiuy";
  for (unsigned i = 0; i < kWordCount; ++i) {
    words[i].length = 2 + next_random(random) % (i < 64 ? 3 : 9);
    for (unsigned j = 0; j < words[i].length; ++j) {
      const char* choices = (i + j) % 2 == 0 ? kConsonants : kVowels;
      words[i].letters[j] = choices[next_random(random) % strlen(choices)];
    }
  }
}

// Fills at least kBlockSize bytes with whole lines, and says how many.
static size_t write_lines(char* block, const struct Word* words, uint64_t* random) {
  size_t size = 0;
  while (size < kBlockSize) {
    for (const size_t line_end = size + kLineLength; size < line_end;) {
      const uint64_t choice = next_random(random);
      // Each power of two of ranks is about as likely as the next, as in Zipf's law.
      const struct Word* word = &words[(choice >> 20) >> (choice & 7)];
      memcpy(block + size, word, sizeof *word);
      size += word->length;
      block[size++] = ' ';
    }
    block[size - 1] = '\n';
  }
  return size;
}

int main(int argc, char** argv) {
  static struct Word words[kWordCount];
  static char block[kBlockSize + kLineLength + 2 * kWordSpace];

  char* end = NULL;
  errno = 0;
  long long left = argc == 2 ? strtoll(argv[1], &end, 10) : -1;
  if (left < 0 || errno != 0 || end == argv[1] || *end != '\0') {
    fputs("usage: sample-text BYTES\n", stderr);
    return 2;
  }

  uint64_t random = 1;
  invent_words(words, &random);
  while (left > 0) {
    size_t size = write_lines(block, words, &random);
    if (size > (size_t)left) size = left;
    if (fwrite(block, 1, size, stdout) != size) break;
    left -= (long long)size;
  }
  if (left > 0 || fflush(stdout) != 0) {
    perror("sample-text");
    return 1;
  }
  return 0;
}
