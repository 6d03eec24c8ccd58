// Uses files in the ways that a shell cannot, for the integrity policy's tests on FreeBSD.
#include "program.h"

enum { kMprotect = 74, kNmount = 378, kPwrite = 476, kFtruncate = 480, kShmOpen = 571 };
enum { kReadOnly = 0, kReadWrite = 2, kUnnamed = 1 };
enum { kReadable = 1, kWritable = 2, kExecutable = 4, kShared = 1, kPrivate = 2, kBlank = 0x1000 };
enum { kNoAccess = 13 };

// mov $2, %eax; ret
static const unsigned char kMarkerCode[] = {0xb8, 0x02, 0x00, 0x00, 0x00, 0xc3};

static const char* way = "";

static void report(const char* outcome) {
  say(way);
  say(outcome);
}

static long must(long number, const long arguments[6]) {
  const long result = system_call(number, arguments);
  if (result < 0) {
    report(result == -kNoAccess ? ": permission denied\n" : ": failed\n");
    CALL(kExit, 1);
  }
  return result;
}

static long open_file(const char* path, long flags) {
  return must(kOpen, (long[6]){(long)path, flags});
}

static long map(long file, long size, long rights, long flags) {
  return must(kMmap, (long[6]){0, size, rights, flags, file});
}

static void call(long code) {
  report(((int (*)(void))code)() == 1 ? ": the listed code ran\n" : ": the marker ran\n");
}

static int honest_function(void) {
  return 1;
}

// From the linker. The program's code lies as far into its file as into its memory.
extern const char
    __executable_start;  // NOLINT(bugprone-reserved-identifier,cert-dcl*,readability-*)

static long offset_of_function(void) {
  return (long)honest_function - (long)&__executable_start;
}

// Maps a copy of this program to read, makes that executable, and calls it.
static void protect(const char* copy) {
  const long size = offset_of_function() + sizeof kMarkerCode;
  const long start = map(open_file(copy, kReadOnly), size, kReadable, kPrivate);
  must(kMprotect, (long[6]){start, size, kReadable | kExecutable});
  call(start + offset_of_function());
}

// Maps a copy of this program, and calls it before and after writing to its file.
static void change(const char* copy) {
  const long size = offset_of_function() + sizeof kMarkerCode;
  const long start = map(open_file(copy, kReadOnly), size, kReadable | kExecutable, kPrivate);
  call(start + offset_of_function());
  must(kPwrite, (long[6]){open_file(copy, kReadWrite), (long)kMarkerCode, sizeof kMarkerCode,
                          offset_of_function()});
  call(start + offset_of_function());
}

static void write_marker(long address) {
  for (unsigned i = 0; i < sizeof kMarkerCode; ++i) {
    ((volatile unsigned char*)address)[i] = kMarkerCode[i];
  }
}

// Changes a copy of this program through a mapping.
static void overwrite(const char* copy) {
  const long size = offset_of_function() + sizeof kMarkerCode;
  write_marker(map(open_file(copy, kReadWrite), size, kReadable | kWritable, kShared) +
               offset_of_function());
}

static void generate(void) {
  const long start = map(-1, kPageSize, kReadable | kWritable | kExecutable, kPrivate | kBlank);
  write_marker(start);
  call(start);
}

static void run_from_memory(void) {
  const long file = must(kShmOpen, (long[6]){kUnnamed, kReadWrite, 0700});
  must(kFtruncate, (long[6]){file, sizeof kMarkerCode});
  must(kPwrite, (long[6]){file, (long)kMarkerCode, sizeof kMarkerCode});
  call(map(file, kPageSize, kReadable | kExecutable, kShared));
}

// As mount_nullfs does, which a small image may lack.
static void alias(const char* folder, const char* place) {
  enum { kCount = 6 };
  const char* const options[kCount] = {"fstype", "nullfs", "from", folder, "fspath", place};
  long vector[kCount][2];
  for (int i = 0; i < kCount; ++i) {
    vector[i][0] = (long)options[i];
    vector[i][1] = length_of(options[i]) + 1;
  }
  must(kNmount, (long[6]){(long)vector, kCount});
}

static bool is(const char* name) {
  const char* given = way;
  for (; *given != 0 && *given == *name; ++given) ++name;
  return *given == *name;
}

int main(int count, char** words) {
  way = count > 1 ? words[1] : "";
  if (count == 3 && is("protect")) {
    protect(words[2]);
  } else if (count == 3 && is("change")) {
    change(words[2]);
  } else if (count == 3 && is("overwrite")) {
    overwrite(words[2]);
  } else if (count == 2 && is("generate")) {
    generate();
  } else if (count == 2 && is("memfd")) {
    run_from_memory();
  } else if (count == 4 && is("alias")) {
    alias(words[2], words[3]);
  } else {
    say("use_file protect|change|overwrite COPY, generate, memfd, or alias FOLDER PLACE\n");
    return 2;
  }
  return 0;
}
