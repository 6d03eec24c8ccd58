// Meets each use of a file where FreeBSD can still refuse it, and each change that ends a digest.
#pragma once

#include <cstdint>
#include <map>
#include <optional>

#include "monitors/files/freebsd/reader.h"
#include "monitors/hooks.h"

namespace monitors::freebsd_files {

// What a snapshot keeps of the system calls that are under way.
struct Calls {
  void visit(sva::StateVisitor& visitor);

  Readings readings;
  std::map<sva::Virtual, Name> opens;  // the last of each thread
  sva::Virtual refused_loader;         // a thread; only one loads modules at a time
};

class Measurer {
 public:
  // Throws sva::CannotArm. Without a judge, it only lets the readings that are under way finish.
  Measurer(Hardware& hardware, const GuestOs& os, const Structures& structures, Measured& measured,
           Calls& calls);

  // Costs at every open, from now on.
  void follow_opens();

 private:
  using Handler = void (Measurer::*)(const sva::Instruction&);

  void hook(sva::Virtual address, Handler handler);
  void on_exec(const sva::Instruction& entry);
  void on_mmap(const sva::Instruction& entry);
  void on_shared_memory_mmap(const sva::Instruction& entry);
  void on_mprotect(const sva::Instruction& entry);
  void on_foreign_mprotect(const sva::Instruction& entry);
  void on_module(const sva::Instruction& entry);
  void after_loading(const sva::Instruction& after);
  void on_open(const sva::Instruction& entry);
  void on_opened(const sva::Instruction& entry);
  void on_opened_otherwise(const sva::Instruction& entry);
  void on_writers_change(const sva::Instruction& entry);
  void on_attribute_change(const sva::Instruction& entry);
  void on_reclaim(const sva::Instruction& entry);

  // Sends the thread to read, and when it is back, makes the function fail if the file is not
  // allowed. Gives that error.
  Error guard(const sva::Instruction& entry, sva::FileUse use, Request request);
  void guard_range(const sva::Instruction& entry, sva::VirtualRange range, std::uint64_t rights);
  // Nothing if the file must be read after all.
  std::optional<Error> conclude(const Reading& reading, sva::FileUse use);
  void note_change(sva::Virtual vnode);

  const GuestOs& os_;
  const Structures& structures_;
  Measured& measured_;
  Calls& calls_;
  bool follows_opens_ = false;
  Reader reader_;
  Hooks hooks_;
};

}  // namespace monitors::freebsd_files
