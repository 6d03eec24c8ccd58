// Usage: trace PROGRAM [ARGUMENT...]
// Runs a program with every DTrace probe on, and one whose predicate loads from a bad pointer. It
// gives the driver what dtrace(1) would compile from:  :::{}  fbt::sys_fork:entry /*(long*)-4096/
// {}
#include <stddef.h>

#include "program.h"

enum { kClause = 3, kProbes = 4, kCodeHeader = 6, kCode = 7, kStrings = 8, kOptions = 14 };
enum { kIntegers = 19, kLoaded = 1, kReadWrite = 2, kFewestProbes = 10000 };
enum { kSetRegister = 37 << 24, kLoad = 34 << 24, kReturn = 35 << 24 };
static const long kEnable = 0xc0107806, kGo = 0x4004780c, kStatus = 0x4058780b;

struct section {
  uint32_t type, alignment, flags, entry_size;
  uint64_t offset, size;
};
struct clause {
  int32_t probes, predicate, actions, padding;
  uint64_t argument;
};
struct probes {
  uint32_t strings, provider, module, function, name, id;
};
struct option {
  uint32_t number;
  int32_t strings;
  uint64_t value;
};

// DTrace's object format. Its parts name each other by their place in `sections`.
struct object {
  uint8_t identity[16];
  uint32_t flags, header_size, section_size, section_count;
  uint64_t first_section, loaded_size, size, padding;
  struct section sections[9];
  char strings[24];
  struct probes all, fork;
  struct clause plain, faulting;
  uint32_t code_header[4];
  int64_t integers[1];
  struct option options[2];
  uint32_t code[3];
};

#define SECTION(type, part, entry_size)             \
  {type,                                            \
   4 + (4 * (type == kClause || type >= kOptions)), \
   kLoaded,                                         \
   entry_size,                                      \
   offsetof(struct object, part),                   \
   sizeof object.part}

static struct object object = {
    .identity = {0x7f, 'D', 'O', 'F', 2, 1, 2, 2, 8, 8},
    .header_size = offsetof(struct object, sections),
    .section_size = sizeof(struct section),
    .section_count = sizeof object.sections / sizeof(struct section),
    .first_section = offsetof(struct object, sections),
    .loaded_size = sizeof object,
    .size = sizeof object,
    .sections = {SECTION(kStrings, strings, 0), SECTION(kProbes, all, 0), SECTION(kProbes, fork, 0),
                 SECTION(kCodeHeader, code_header, 0), SECTION(kCode, code, 4),
                 SECTION(kIntegers, integers, 8), SECTION(kClause, plain, 0),
                 SECTION(kClause, faulting, 0), SECTION(kOptions, options, sizeof(struct option))},
    .strings = "\0fbt\0sys_fork\0entry",
    .fork = {.provider = 1, .function = 5, .name = 14},
    .plain = {.probes = 1, .predicate = -1, .actions = -1},
    .faulting = {.probes = 2, .predicate = 3, .actions = -1},
    .code_header = {0, sizeof(long), 4, 5},  // its result's kind and size, and its sections
    .integers = {-kPageSize},
    .options = {{0, -1, 1 << 16}, {1, -1, 0}},  // the buffer's size, and that it is a ring
    .code = {kSetRegister | 1, kLoad | 1 << 16 | 1, kReturn | 1},
};

int main(int count, char** arguments) {
  struct {
    struct object* object;
    int matched;
  } request = {.object = &object};
  struct {
    uint64_t drops[6], errors, rest[4];
  } tracing;
  int cpu, status = -1;
  const long driver = CALL(kOpen, (long)"/dev/dtrace/dtrace", kReadWrite);
  if (CALL(kIoctl, driver, kEnable, (long)&request) != 0 || request.matched < kFewestProbes ||
      CALL(kIoctl, driver, kGo, (long)&cpu) != 0) {
    say("tracing FAILED to start\n");
    return 1;
  }
  if (CALL(kFork, 0) == 0) {
    CALL(kExit, CALL(kExecve, (long)arguments[1], (long)&arguments[1], (long)&arguments[count]));
  }
  CALL(kWait, -1, (long)&status);
  const bool skipped = CALL(kIoctl, driver, kStatus, (long)&tracing) == 0 && tracing.errors == 1;
  say(status == 0 && skipped ? "tracing worked\n" : "tracing FAILED\n");
  return 0;
}
