// os-operations NAME COUNT: repeats one of the kernel operations that LMBench measures, and prints
// COUNT if each had its effect.
#include <fcntl.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/wait.h>
#include <unistd.h>

enum { kPage = 4096, kFilePages = 256, kChildStatus = 7 };

static void require(bool holds, const char* what) {
  if (holds) return;
  fprintf(stderr, "os-operations: %s went wrong\n", what);
  exit(1);
}

// Each of its pages begins with its own number.
static int numbered_file(void) {
  static long page[kPage / sizeof(long)];
  const int file = open("pages", O_RDWR | O_CREAT | O_TRUNC, 0600);
  for (page[0] = 0; page[0] < kFilePages; ++page[0]) {
    require(write(file, page, kPage) == kPage, "write");
  }
  return file;
}

static void await_child(void) {
  int status = 0;
  require(wait(&status) > 0 && WIFEXITED(status) && WEXITSTATUS(status) == kChildStatus, "a child");
}

static void null_call(long count) {
  const pid_t parent = getppid();
  while (count-- > 0) require(getppid() == parent, "getppid");
}

static void open_close(long count) {
  const int lowest = dup(0);
  close(lowest);
  while (count-- > 0) {
    require(open("/etc/passwd", O_RDONLY) == lowest && close(lowest) == 0, "open and close");
  }
}

static void map_file(long count) {
  const int file = numbered_file();
  const size_t size = (size_t)kFilePages * kPage;
  while (count-- > 0) {
    char* pages = mmap(NULL, size, PROT_READ, MAP_SHARED, file, 0);
    const long page = count % kFilePages;
    require(pages != MAP_FAILED && *(long*)(pages + page * kPage) == page, "mmap");
    require(munmap(pages, size) == 0, "munmap");
  }
}

// Writes, because one fault by a read maps the neighbouring pages too.
static void page_fault(long count) {
  const int file = numbered_file();
  const size_t size = (size_t)kFilePages * kPage;
  while (count > 0) {
    char* pages = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE, file, 0);
    require(pages != MAP_FAILED, "mmap");
    for (long page = 0; page < kFilePages && count > 0; ++page, --count) {
      volatile long* words = (long*)(pages + page * kPage);
      words[1] = count;
      require(words[0] == page && words[1] == count && words[2] == 0, "a page fault");
    }
    munmap(pages, size);
  }
}

static volatile long signals_caught;

static void catch_signal(int number) {
  signals_caught += number == SIGUSR1;
}

static void signals(long count) {
  const struct sigaction action = {.sa_handler = catch_signal};
  const pid_t self = getpid();
  for (long sent = 1; sent <= count; ++sent) {
    require(sigaction(SIGUSR1, &action, NULL) == 0 && kill(self, SIGUSR1) == 0, "kill");
    require(signals_caught == sent, "a signal");
  }
}

static void fork_exit(long count) {
  while (count-- > 0) {
    if (fork() == 0) _exit(kChildStatus);
    await_child();
  }
}

static void fork_exec(long count) {
  while (count-- > 0) {
    if (fork() == 0) {
      execl("/bin/os-operations", "os-operations", "child", NULL);
      _exit(1);
    }
    await_child();
  }
}

// Of a hundred descriptors, every other one is ready.
static void select_pipes(long count) {
  enum { kPipes = 100 };
  fd_set all;
  FD_ZERO(&all);
  int ends[2];
  for (int i = 0; i < kPipes; ++i) {
    require(pipe(ends) == 0 && write(ends[1], "x", i % 2) == i % 2, "pipe");
    FD_SET(ends[0], &all);
  }
  while (count-- > 0) {
    fd_set ready = all;
    require(select(ends[0] + 1, &ready, NULL, NULL, NULL) == kPipes / 2, "select");
  }
}

// Passes a counter round a ring of processes. Each first reads `words` of its own memory.
static void ring(long laps, int processes, int words) {
  static volatile long memory[2048];
  for (int i = 0; i < words; ++i) memory[i] = 1;
  int first[2];
  require(pipe(first) == 0, "pipe");
  int from = first[0];
  for (int i = 1; i < processes; ++i) {
    int next[2];
    require(pipe(next) == 0, "pipe");
    if (fork() == 0) {
      for (long lap = 0, token = 0; lap < laps; ++lap) {
        require(read(from, &token, sizeof token) == sizeof token, "read");
        for (int word = 0; word < words; ++word) token += memory[word];
        ++token;
        require(write(next[1], &token, sizeof token) == sizeof token, "write");
      }
      _exit(kChildStatus);
    }
    close(next[1]);
    from = next[0];
  }
  long token = 0;
  for (long lap = 0; lap < laps; ++lap) {
    require(write(first[1], &token, sizeof token) == sizeof token, "write");
    require(read(from, &token, sizeof token) == sizeof token, "read");
  }
  require(token == laps * (processes - 1) * (words + 1), "the ring");
  for (int i = 1; i < processes; ++i) await_child();
}

static void pipe_round_trip(long count) {
  ring(count, 2, 0);
}

static void context_switch(long count) {
  ring(count, 8, 2048);
}

static void create_delete(long count) {
  enum { kBatch = 500 };
  static const char kContents[1024] = "contents";
  char name[32];
  for (; count > 0; count -= kBatch) {
    const long files = count < kBatch ? count : kBatch;
    for (long i = 0; i < files; ++i) {
      snprintf(name, sizeof name, "file-%ld", i);
      const int file = open(name, O_WRONLY | O_CREAT | O_EXCL, 0600);
      require(write(file, kContents, sizeof kContents) == sizeof kContents, "creating a file");
      close(file);
    }
    for (long i = 0; i < files; ++i) {
      snprintf(name, sizeof name, "file-%ld", i);
      require(unlink(name) == 0, "unlink");
    }
  }
}

static const struct {
  const char* name;
  void (*repeat)(long count);
} kOperations[] = {{"null-call", null_call},
                   {"open-close", open_close},
                   {"mmap", map_file},
                   {"page-fault", page_fault},
                   {"signal", signals},
                   {"fork", fork_exit},
                   {"exec", fork_exec},
                   {"select", select_pipes},
                   {"pipe", pipe_round_trip},
                   {"context-switch", context_switch},
                   {"create-delete", create_delete}};

int main(int argc, char** argv) {
  if (argc == 2 && strcmp(argv[1], "child") == 0) return kChildStatus;
  const long count = argc == 3 ? atol(argv[2]) : 0;
  for (size_t i = 0; count > 0 && i < sizeof kOperations / sizeof *kOperations; ++i) {
    if (strcmp(argv[1], kOperations[i].name) != 0) continue;
    kOperations[i].repeat(count);
    printf("%ld\n", count);
    return 0;
  }
  fputs("usage: os-operations NAME COUNT\n", stderr);
  return 2;
}
