// Threads that pass blocks of memory round a ring, with locks, signals, a pipe and a fork on the
// way. Prints a sum that depends only on its arguments, and fails if a block is not as it was left.
// Usage: ghost-threads THREADS MEGABYTES ROUNDS
#define _GNU_SOURCE
#include <inttypes.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { kMostThreads = 64 };

struct block {
  uint64_t* words;
  uint64_t sum;
};

static struct block blocks[kMostThreads];
static pthread_t threads[kMostThreads];
static size_t thread_count, block_words, rounds;
static pthread_barrier_t barrier;
static pthread_mutex_t total_lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t total;
static atomic_size_t signals;
static _Thread_local uint64_t own_total;

static void require(int holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "ghost-threads: FAILED: %s\n", what);
  _exit(1);
}

static void count_signal(int number) {
  (void)number;
  ++signals;
}

static uint64_t sum_of(const uint64_t* words) {
  uint64_t sum = 0;
  for (size_t i = 0; i < block_words; ++i) sum = sum * 31 + words[i];
  return sum;
}

static void stir(struct block* block, uint64_t state) {
  for (size_t i = 0; i < block_words; ++i) {
    state = (state ^ block->words[i] ^ state >> 29) * 0x9e3779b97f4a7c15 + 1;
    block->words[i] = state;
  }
  block->sum = sum_of(block->words);
}

static void move(struct block* block) {
  uint64_t* words = malloc(block_words * sizeof *words);
  require(words != NULL, "malloc");
  memcpy(words, block->words, block_words * sizeof *words);
  free(block->words);
  block->words = words;
}

// The child must see the block as it was, whatever the parent does next.
static void check_in_child(struct block* block) {
  int ends[2];
  require(pipe(ends) == 0, "pipe");
  const uint64_t expected = block->sum;
  const pid_t child = fork();
  require(child >= 0, "fork");
  if (child == 0) {
    const uint64_t sum = sum_of(block->words);
    _exit(write(ends[1], &sum, sizeof sum) != sizeof sum);
  }
  close(ends[1]);
  stir(block, 0);
  uint64_t seen = 0;
  int status = 1;
  require(read(ends[0], &seen, sizeof seen) == sizeof seen && seen == expected, "a child's copy");
  require(waitpid(child, &status, 0) == child && status == 0, "a child's status");
  close(ends[0]);
}

static void* work(void* argument) {
  const size_t self = (size_t)argument;
  blocks[self].words = calloc(block_words, sizeof(uint64_t));
  require(blocks[self].words != NULL, "calloc");
  for (size_t round = 0; round < rounds; ++round) {
    pthread_barrier_wait(&barrier);
    struct block* block = &blocks[(self + round) % thread_count];
    require(sum_of(block->words) == block->sum, "a block changed");
    pthread_kill(threads[(self + 1) % thread_count], SIGRTMIN);
    if (round % 8 == 3) move(block);
    if (round % 8 == 1 && self == 0) check_in_child(block);
    stir(block, round * kMostThreads + self);
    own_total += block->sum;
  }
  pthread_barrier_wait(&barrier);
  pthread_mutex_lock(&total_lock);
  total += own_total;
  pthread_mutex_unlock(&total_lock);
  return NULL;
}

int main(int count, char** words) {
  if (count == 4) {
    thread_count = strtoul(words[1], NULL, 10);
    rounds = strtoul(words[3], NULL, 10);
  }
  if (thread_count < 1 || thread_count > kMostThreads) {
    fprintf(stderr, "usage: ghost-threads THREADS MEGABYTES ROUNDS\n");
    return 2;
  }
  block_words = (strtoul(words[2], NULL, 10) << 20) / sizeof(uint64_t) / thread_count;
  sigaction(SIGRTMIN, &(struct sigaction){.sa_handler = count_signal, .sa_flags = SA_RESTART},
            NULL);
  pthread_barrier_init(&barrier, NULL, thread_count);
  threads[0] = pthread_self();
  for (size_t i = 1; i < thread_count; ++i) {
    require(pthread_create(&threads[i], NULL, work, (void*)i) == 0, "pthread_create");
  }
  work(0);
  for (size_t i = 1; i < thread_count; ++i) pthread_join(threads[i], NULL);
  // A thread that ends on another CPU may not have had its last signal yet.
  require(signals <= thread_count * rounds && signals + thread_count >= thread_count * rounds,
          "signals were lost");
  printf("threads sum %016" PRIx64 "\n", total);
  return 0;
}
