// Usage: routing-honest files|descriptors|sockets|waiting|clocks|terminal
// Uses files in /vault, two sockets and its terminal in many ways. It must pass on a plain kernel
// as it does when all of those are private.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/select.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <sys/un.h>
#include <sys/wait.h>
#include <termios.h>
#include <time.h>
#include <unistd.h>

#define CHECK(condition) ((condition) ? (void)0 : fail(#condition, __LINE__))
#define FAILS(call, error) CHECK((call) == -1 && errno == (error))

enum { kLarge = 700001, kThreads = 4, kLines = 10, kRounds = 20 };

static const char self[] = "/bin/routing-honest";
static volatile sig_atomic_t signals;

static void fail(const char* condition, int line) {
  dprintf(open("/dev/console", O_WRONLY), "line %d FAILED: %s (%m)\n", line, condition);
  _exit(1);
}

static void count_signal(int number) {
  signals += number != 0;
}

static void handle(int number, int flags) {
  const struct sigaction action = {.sa_handler = count_signal, .sa_flags = flags};
  CHECK(sigaction(number, &action, NULL) == 0);
}

static void set_alarm(long first, long then) {
  const struct itimerval timer = {{0, then}, {0, first}};
  CHECK(setitimer(ITIMER_REAL, &timer, NULL) == 0);
}

static long milliseconds(void) {
  struct timespec now;
  CHECK(clock_gettime(CLOCK_MONOTONIC, &now) == 0);
  return now.tv_sec * 1000 + now.tv_nsec / 1000000;
}

static int says(int descriptor, const char* text) {
  return write(descriptor, text, strlen(text)) == (ssize_t)strlen(text);
}

static int hears(int descriptor, const char* text) {
  char got[128] = "";
  return read(descriptor, got, sizeof got - 1) == (ssize_t)strlen(text) && strcmp(got, text) == 0;
}

static int holds(const char* path, const char* text) {
  const int file = open(path, O_RDONLY);
  return hears(file, text) && close(file) == 0;
}

static void put(const char* path, const char* text) {
  const int file = creat(path, 0600);
  CHECK(says(file, text) && close(file) == 0);
}

static void await_child(void) {
  int status = 1;
  while (wait(&status) < 0) CHECK(errno == EINTR);
  CHECK(status == 0);
}

// Of pages that have never been touched.
static char* fresh_memory(void) {
  return mmap(NULL, kLarge, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

static char* pattern(void) {
  char* bytes = fresh_memory();
  for (int index = 0; index < kLarge; index += 97) bytes[index] = (char)(index % 251);
  return bytes;
}

static void test_contents(void) {
  struct stat status;
  char bytes[8] = "";
  const int file = open("/vault/a", O_RDWR | O_CREAT | O_EXCL, 0600);
  CHECK(says(file, "secret one") && lseek(file, -3, SEEK_END) == 7 && hears(file, "one"));
  CHECK(pwrite(file, "two", 3, 7) == 3 && lseek(file, 0, SEEK_CUR) == 10);
  CHECK(fstat(file, &status) == 0 && status.st_size == 10 && holds("/vault/a", "secret two"));
  const struct iovec pieces[] = {{bytes + 4, 3}, {bytes, 4}};
  CHECK(preadv(file, pieces, 2, 0) == 7 && strcmp(bytes, "ret sec") == 0);
  CHECK(ftruncate(file, 12) == 0 && pread(file, bytes, 8, 9) == 3 && !memcmp(bytes, "o\0\0", 3));
  FAILS(pread(file, (void*)(size_t)status.st_blksize, 4, 0), EFAULT);
  FAILS(lseek(file, -1, SEEK_SET), EINVAL);
  CHECK(fsync(file) == 0 && close(file) == 0 && truncate("/vault/a", 6) == 0);
  CHECK(stat("/vault/a", &status) == 0 && status.st_size == 6 && holds("/vault/a", "secret"));
  FAILS(open("/vault/a", O_RDWR | O_CREAT | O_EXCL, 0600), EEXIST);
  FAILS(open("/vault/none", O_RDONLY), ENOENT);

  const int log = open("/vault/a", O_WRONLY | O_APPEND | O_SYNC);
  FAILS(read(log, bytes, 1), EBADF);
  CHECK(says(log, " more") &&
        (fcntl(log, F_GETFL) & (O_ACCMODE | O_APPEND)) == (O_WRONLY | O_APPEND));
  CHECK(close(log) == 0 && holds("/vault/a", "secret more"));
}

// A timer interrupts it all the way.
static void test_large_file(void) {
  const char* bytes = pattern();
  char* copy = fresh_memory();
  handle(SIGALRM, SA_RESTART);
  set_alarm(100, 200);
  int file = creat("/vault/large", 0600);
  CHECK(write(file, bytes, kLarge) == kLarge && close(file) == 0);
  file = open("/vault/large", O_RDONLY);
  CHECK(read(file, copy, kLarge + 1) == kLarge && memcmp(bytes, copy, kLarge) == 0);
  const char* mapped = mmap(NULL, kLarge - 4096, PROT_READ, MAP_SHARED, file, 4096);
  set_alarm(0, 0);
  CHECK(signals > 0 && close(file) == 0 && memcmp(mapped, bytes + 4096, kLarge - 4096) == 0);
}

static void test_names(void) {
  CHECK(mkdir("/vault/folder", 0700) == 0);
  const int folder = open("/vault/folder", O_RDONLY | O_DIRECTORY);
  put("../vault/./relative", "secret by dots");
  CHECK(chdir("/vault/folder") == 0 && holds("..//relative", "secret by dots"));
  const int file = openat(folder, "../new", O_WRONLY | O_CREAT, 0600);
  CHECK(says(file, "secret new") && renameat(folder, "../new", AT_FDCWD, "/vault/relative") == 0);
  CHECK(says(file, "er") && close(file) == 0 && holds("/vault/relative", "secret newer"));
  FAILS(access("/vault/new", F_OK), ENOENT);
  FAILS(rename("/vault/new", "/vault/relative"), ENOENT);
  put("/vault/gone", "secret gone");
  const int gone = open("/vault/gone", O_RDONLY);
  CHECK(unlink("/vault/gone") == 0 && hears(gone, "secret gone"));
  FAILS(open("/vault/gone", O_RDONLY), ENOENT);
  // It is left for exit to close.
  CHECK(says(creat("unclosed", 0600), "secret unclosed"));
}

static void* append_lines(void* unused) {
  for (int line = 0; line < kLines; ++line) {
    const int file = open("/vault/lines", O_WRONLY | O_APPEND);
    CHECK(says(file, "secret\n") && close(file) == 0);
  }
  return unused;
}

static void test_descriptors(void) {
  CHECK(holds("/vault/folder/unclosed", "secret unclosed"));
  const int file = open("/vault/shared", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  CHECK(says(dup(file), "secret a") && says(fcntl(file, F_DUPFD, 40), "b") && dup2(file, 50) == 50);
  if (fork() == 0) _exit(says(file, "c") ? 0 : 1);
  await_child();
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_adddup2(&actions, file, 51);
  posix_spawn_file_actions_addclose(&actions, 50);
  char* const arguments[] = {(char*)self, "heir", NULL};
  CHECK(file == 3 && posix_spawn(NULL, self, &actions, NULL, arguments, environ) == 0);
  await_child();
  CHECK(says(50, "e") && close_range(3, ~0U, 0) == 0 && holds("/vault/shared", "secret abcde"));
  FAILS(write(50, "f", 1), EBADF);

  struct stat status;
  pthread_t threads[kThreads];
  put("/vault/lines", "");
  for (int index = 0; index < kThreads; ++index) {
    CHECK(pthread_create(&threads[index], NULL, append_lines, NULL) == 0);
  }
  for (int index = 0; index < kThreads; ++index) pthread_join(threads[index], NULL);
  CHECK(stat("/vault/lines", &status) == 0 && status.st_size == kThreads * kLines * 7);
}

// A reader finds the old file or the new one.
static void test_replacing(void) {
  put("/vault/settings", "secret");
  if (fork() == 0) {
    for (int round = 0; round < kRounds; ++round) {
      put("/vault/settings.new", "secret");
      CHECK(rename("/vault/settings.new", "/vault/settings") == 0);
    }
    _exit(0);
  }
  int status = 1;
  while (waitpid(-1, &status, WNOHANG) == 0) CHECK(holds("/vault/settings", "secret"));
  CHECK(status == 0 && unlink("/vault/settings") == 0);
}

static void test_heir(void) {
  FAILS(write(3, "x", 1), EBADF);
  FAILS(write(50, "x", 1), EBADF);
  CHECK(says(51, "d"));
}

static struct sockaddr_in tcp_address(in_addr_t host) {
  return (struct sockaddr_in){AF_INET, htons(1337), {htonl(host)}, {0}};
}

static void test_sockets(void) {
  const struct sockaddr_un name = {AF_UNIX, "/tmp/socket"};
  const char* bytes = pattern();
  const int listener = socket(AF_UNIX, SOCK_STREAM, 0);
  CHECK(bind(listener, (void*)&name, sizeof name) == 0 && listen(listener, 4) == 0);
  if (fork() == 0) {
    const int client = socket(AF_UNIX, SOCK_STREAM, 0);
    CHECK(usleep(20000) == 0 && connect(client, (void*)&name, sizeof name) == 0);
    CHECK(write(client, bytes, kLarge) == kLarge && shutdown(client, SHUT_WR) == 0);
    _exit(hears(client, "secret thanks") ? 0 : 1);
  }
  const int server = accept(listener, NULL, NULL);
  char* copy = fresh_memory();
  CHECK(recv(server, copy, 1, MSG_PEEK) == 1 && recv(server, copy, kLarge, MSG_WAITALL) == kLarge);
  CHECK(memcmp(bytes, copy, kLarge) == 0 && hears(server, "") && says(server, "secret thanks"));
  await_child();
  handle(SIGPIPE, 0);
  CHECK(usleep(20000) == 0);
  FAILS(send(server, "x", 1, MSG_NOSIGNAL), EPIPE);
  FAILS(write(server, "x", 1), EPIPE);
  CHECK(signals == 1 && close(listener) == 0);
  FAILS(connect(socket(AF_UNIX, SOCK_STREAM, 0), (void*)&name, sizeof name), ECONNREFUSED);
}

static void say_later(int descriptor, const char* text) {
  if (fork() == 0) _exit(usleep(30000) == 0 && says(descriptor, text) ? 0 : 1);
}

static void test_waiting(void) {
  struct sockaddr_in address = tcp_address(INADDR_ANY);
  socklen_t size = sizeof address;
  const int listener = socket(AF_INET, SOCK_STREAM, 0), client = socket(AF_INET, SOCK_STREAM, 0);
  const int epoll = epoll_create1(0);
  int pipes[2];
  struct epoll_event events[4] = {{EPOLLIN | EPOLLET, {.u32 = 7}}, {EPOLLIN, {.u32 = 8}}};
  CHECK(pipe(pipes) == 0 && epoll_ctl(epoll, EPOLL_CTL_ADD, client, &events[0]) == 0);
  CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, pipes[0], &events[1]) == 0);
  CHECK(bind(listener, (void*)&address, size) == 0 && listen(listener, 4) == 0);
  address = tcp_address(INADDR_LOOPBACK);
  CHECK(connect(client, (void*)&address, size) == 0);
  const int server = accept4(listener, (void*)&address, &size, SOCK_NONBLOCK);
  CHECK(size == sizeof address && address.sin_addr.s_addr == htonl(INADDR_LOOPBACK));
  FAILS(read(server, &size, 1), EAGAIN);

  struct pollfd both[] = {{client, POLLIN, 0}, {pipes[0], POLLIN, 0}};
  const long start = milliseconds();
  CHECK(poll(both, 2, 50) == 0 && milliseconds() - start >= 50 && milliseconds() - start < 80);
  say_later(server, "secret 1");
  CHECK(poll(both, 2, -1) == 1 && both[0].revents == POLLIN && hears(client, "secret 1"));
  say_later(pipes[1], "2");
  CHECK(poll(both, 2, -1) == 1 && both[1].revents == POLLIN && says(server, "secret 3"));

  fd_set reading;
  struct timeval limit = {5, 0};
  FD_ZERO(&reading);
  for (int descriptor = listener; descriptor <= server; ++descriptor) {
    if (descriptor != epoll && descriptor != pipes[1]) FD_SET(descriptor, &reading);
  }
  CHECK(select(server + 1, &reading, NULL, NULL, &limit) == 2 && limit.tv_sec >= 4);
  CHECK(FD_ISSET(client, &reading) && FD_ISSET(pipes[0], &reading) && !FD_ISSET(server, &reading));

  CHECK(epoll_wait(epoll, events, 4, -1) == 2 && events[0].data.u32 + events[1].data.u32 == 15);
  CHECK(hears(pipes[0], "2") && epoll_wait(epoll, events, 4, 20) == 0);
  say_later(server, "4");
  CHECK(epoll_wait(epoll, events, 4, -1) == 1 && events[0].data.u32 == 7 &&
        hears(client, "secret 34"));

  handle(SIGALRM, 0);
  set_alarm(20000, 0);
  FAILS(read(client, &size, 1), EINTR);
  handle(SIGALRM, SA_RESTART);
  set_alarm(10000, 0);
  FAILS(poll(both, 2, -1), EINTR);
  set_alarm(10000, 0);
  say_later(server, "secret 5");
  CHECK(hears(client, "secret 5") && signals == 3);
}

// The kernel times the sleep, so its clock and the program's must agree.
static void test_clocks(void) {
  struct timespec until;
  const long start = milliseconds();
  until = (struct timespec){(start + 50) / 1000, (start + 50) % 1000 * 1000000};
  CHECK(clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &until, NULL) == 0);
  CHECK(milliseconds() - start >= 49 && milliseconds() - start < 65);
  const time_t now = time(NULL);
  printf("the year is %d\n", 1900 + gmtime(&now)->tm_year);
}

static void test_terminal(void) {
  struct termios modes;
  struct pollfd keys = {STDIN_FILENO, POLLIN, 0};
  CHECK(isatty(STDIN_FILENO) && says(STDOUT_FILENO, "line? ") && hears(STDIN_FILENO, "a secret\n"));
  const int named = open(ttyname(STDIN_FILENO), O_RDWR);
  CHECK(tcgetattr(named, &modes) == 0);
  const struct termios usual = modes;
  cfmakeraw(&modes);
  CHECK(tcsetattr(named, TCSANOW, &modes) == 0 && poll(&keys, 1, 0) == 0 && says(named, "key? "));
  CHECK(poll(&keys, 1, -1) == 1 && hears(named, "\r") && tcsetattr(named, TCSANOW, &usual) == 0);
  CHECK(says(STDERR_FILENO, "end? ") && hears(STDIN_FILENO, ""));
}

int main(int count, char** arguments) {
  const char* part = count == 2 ? arguments[1] : "";
  if (strcmp(part, "files") == 0) {
    test_contents();
    test_large_file();
    test_names();
  } else if (strcmp(part, "descriptors") == 0) {
    test_descriptors();
    test_replacing();
  } else if (strcmp(part, "heir") == 0) {
    test_heir();
  } else if (strcmp(part, "sockets") == 0) {
    test_sockets();
  } else if (strcmp(part, "waiting") == 0) {
    test_waiting();
  } else if (strcmp(part, "clocks") == 0) {
    test_clocks();
  } else {
    CHECK(strcmp(part, "terminal") == 0);
    test_terminal();
  }
  printf("%s passed\n", part);
  return 0;
}
