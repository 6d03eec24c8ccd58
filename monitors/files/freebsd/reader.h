// Has a thread ask its kernel for a file's path and attributes, and if the file is wanted and not
// known, read it a piece at a time for the host to hash. The file system does the reading, so any
// will do.
#pragma once

#include <array>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <string_view>

#include "monitors/files/call_injector.h"
#include "monitors/files/freebsd/structures.h"
#include "monitors/files/measured.h"
#include "monitors/files/readings.h"

namespace monitors::freebsd_files {

// The arguments of an open that say which file.
struct Name {
  std::uint64_t folder = 0;
  sva::Virtual text;
  std::uint64_t segment = 0;
};

struct Request {
  enum class Kind : std::uint64_t {
    kVnode,
    kLockedVnode,
    kSharedMemory,  // `subject` is an open file
    kMappings,      // the first file that is mapped from `subject` up to `end`
  };

  Kind kind = Kind::kVnode;
  sva::Virtual subject;
  sva::Virtual end = {};
  Name name = {};
  std::uint64_t can_write = 0;
  std::uint64_t must_read = 0;  // even if it is known
};

struct Reading {
  // The call that the thread is in, in their usual order.
  enum class Step : std::uint64_t {
    kLockMap,
    kLockObject,
    kFindVnode,
    kHold,
    kUnlockObject,
    kUnlockMap,
    kUnlockFirst,
    kName,
    kLookUp,
    kNameAgain,
    kFreeName,
    kLock,
    kStat,
    kAllocate,
    kRead,
    kYield,
    kFree,
    kUnlock,
    kRelease,
    kDone,
  };
  enum class Outcome : std::uint64_t { kPassedOver, kKnown, kRead };

  struct Progress {
    Detour detour;
    Request request;
    std::uint64_t use = 0;
    Step step = Step::kDone;
    Outcome outcome = Outcome::kPassedOver;
    Mapping mapping = {};  // the last that was looked at
    sva::Virtual vnode = {};
    FileStamp stamp = {};
    sva::Virtual buffer = {};
    std::uint64_t capacity = 0;
    std::uint64_t offset = 0;
    std::int64_t error = 0;
    std::uint64_t may_change = 0;  // then the digest serves this one use
    std::array<char, 1024> path = {};
  };

  // Empty if the kernel does not know it.
  std::string_view path() const;

  Progress progress;
  FileHash hash;
};

using Readings = monitors::Readings<Reading>;

class Reader {
 public:
  // Throws sva::CannotArm.
  Reader(Hardware& hardware, const GuestOs& os, const Structures& structures, Measured& measured,
         Readings& readings);

  // From a probe on a function's first instruction, which runs again when the reading is done.
  // False if too many are under way.
  bool start(const sva::Instruction& entry, sva::FileUse use, const Request& request);
  CallInjector& injector() { return injector_; }

 private:
  using Progress = Reading::Progress;

  void on_return(sva::Virtual stack, std::uint64_t result);
  Reading::Step step_after(Reading& reading, std::uint64_t result);
  Reading::Step find_mapping(Progress& progress) const;
  Reading::Step take_name(Progress& progress, std::int32_t error) const;
  Reading::Outcome take_attributes(Reading& reading);
  bool take_piece(Reading& reading) const;

  void enter(Progress& progress, Reading::Step step);
  void enter_read(const Progress& progress);
  void call(const Progress& progress, std::string_view function,
            std::initializer_list<std::uint64_t> arguments);
  // Gives where on the stack they are.
  std::uint64_t put(const Progress& progress, std::initializer_list<std::uint64_t> words);
  std::uint64_t address_of(std::string_view symbol) const;

  const GuestOs& os_;
  const Structures& structures_;
  Measured& measured_;
  Readings& readings_;
  CallInjector injector_;
};

}  // namespace monitors::freebsd_files
