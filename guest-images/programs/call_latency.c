// Usage: call-latency KIND COUNT
// Makes one of the system calls of LMbench's lat_syscall so many times.
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static const char path[] = "/etc/passwd";
static int file, zeros, sink;
static struct stat status;
static char byte;

static int call_null(void) {
  return getppid() > 0;
}
static int call_fstat(void) {
  return fstat(file, &status) == 0;
}
static int call_stat(void) {
  return stat(path, &status) == 0;
}
static int call_open(void) {
  return close(open(path, O_RDONLY)) == 0;
}
static int call_read(void) {
  return read(zeros, &byte, 1) == 1;
}
static int call_write(void) {
  return write(sink, &byte, 1) == 1;
}

static const struct {
  const char* name;
  int (*succeeds)(void);
} kinds[] = {{"null", call_null},       {"fstat", call_fstat}, {"stat", call_stat},
             {"open-close", call_open}, {"read", call_read},   {"write", call_write}};

int main(int count, char** arguments) {
  file = open(path, O_RDONLY);
  zeros = open("/dev/zero", O_RDONLY);
  sink = open("/dev/null", O_WRONLY);
  for (size_t index = 0; count == 3 && index < sizeof kinds / sizeof *kinds; ++index) {
    if (strcmp(kinds[index].name, arguments[1]) != 0) continue;
    for (long left = atol(arguments[2]); left > 0; --left) {
      if (!kinds[index].succeeds()) return 1;
    }
    printf("%s done\n", arguments[1]);
    return 0;
  }
  fputs("usage: call-latency null|fstat|stat|open-close|read|write COUNT\n", stderr);
  return 2;
}
