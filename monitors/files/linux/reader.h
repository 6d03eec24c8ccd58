// Has a thread read a whole file into a buffer of the kernel's, a piece at a time, and hashes each
// piece on the host. The file system does the reading, so any will do.
#pragma once

#include <cstdint>

#include "monitors/files/call_injector.h"
#include "monitors/files/linux/structures.h"
#include "monitors/files/readings.h"
#include "monitors/files/running_hash.h"

namespace monitors::linux_files {

// A small function that every kernel has and hardly uses, and that calls through a register.
inline constexpr std::string_view kInjectionHost = "execute_in_process_context";

struct Reading {
  // The call that the thread is in.
  enum class Step : std::uint64_t {
    kOpen,
    kAllocate,
    kRead,
    kFree,
    kClose,
    kDone,
    kDiscard,
    kHold
  };

  struct Progress {
    Detour detour;
    Step step = Step::kOpen;
    FileStamp stamp = {};
    sva::Virtual file = {};
    sva::Virtual own_file = {};  // if it had to be opened again
    sva::Virtual buffer = {};
    std::uint64_t capacity = 0;
    std::int64_t error = 0;
    std::uint64_t may_change = 0;  // then the digest serves this one use
  };

  Progress progress;
  FileHash hash;
};

using Readings = monitors::Readings<Reading>;

class Reader {
 public:
  // Throws sva::CannotArm.
  Reader(Hardware& hardware, const GuestOs& os, const Structures& structures, Readings& readings);

  // From a probe, which runs again when the reading is done. False if too many are under way.
  bool start(const sva::Instruction& from, const File& file, const Inode& inode, FileHash hash);

  // From a function's first instruction: takes a reference to the file of a mapping, and makes the
  // function fail.
  void hold_and_fail(const sva::Instruction& entry, sva::Virtual area);
  // Drops a reference, and goes on at `next`.
  void close(sva::Virtual file, const Detour& next);
  CallInjector& injector() { return injector_; }

 private:
  void send_on_errand(Reading::Progress progress);
  void on_return(sva::Virtual stack, std::uint64_t result);
  void take_piece(Reading& reading, std::uint64_t size);
  void enter(Reading::Progress& progress, Reading::Step step);

  const Structures& structures_;
  Readings& readings_;
  sva::Virtual open_, allocate_, read_, free_, close_, hold_;
  CallInjector injector_;
};

}  // namespace monitors::linux_files
