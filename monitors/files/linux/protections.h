// The calls of mprotect that are under way.
//
// Its security hook runs with the process's memory map locked, where reading a file can deadlock.
// So the hook only takes hold of the file, and fails. Once the kernel has let go of the lock, the
// thread reads the file, and makes the call again from the mapping that it had come to.
#pragma once

#include <cstdint>
#include <map>

#include "monitors/files/call_injector.h"

namespace monitors::linux_files {

struct Protection {
  void postpone(sva::Virtual file, sva::Virtual start_of_mapping);

  Detour call;  // of do_mprotect_pkey
  sva::Virtual held_file;
  sva::Virtual allowed_inode;  // that was last read for this call; the cache may not keep it
};

// By the stack pointer of the thread.
class Protections {
 public:
  // Also for a call that is made again.
  void begin(const Detour& call);
  void end(sva::Virtual stack);
  // Another file may get the same address.
  void on_destruction(sva::Virtual inode);
  // The one that a thread with this stack pointer is in, or null.
  Protection* around(sva::Virtual stack);

  bool empty() const { return all_.empty(); }
  cpu::Cue cue_of_any() const { return {.start = &count_, .bits = ~std::uint32_t{0}}; }
  void visit(sva::StateVisitor& visitor);

 private:
  std::map<sva::Virtual, Protection> all_;
  std::uint64_t count_ = 0;  // of those
};

}  // namespace monitors::linux_files
