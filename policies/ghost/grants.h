// Which of a process's bytes are open to the kernel now. Asking changes nothing.
#pragma once

#include <array>
#include <cstddef>
#include <span>
#include <vector>

#include "policies/ghost/memory.h"
#include "policies/ghost/process.h"

namespace policies::ghost {

// Room for some thirty frames, as each pending signal gets one before the program runs again.
inline constexpr std::uint64_t kWindowSize = 48 << 10;
inline constexpr std::uint64_t kRedZone = 128;

// Where the kernel may put signal frames for this thread: under its stack's red zone, and on its
// signal stack. Either may be empty.
std::array<sva::VirtualRange, 2> frame_windows(const Process& process, const Thread& thread,
                                               const Waiting& waiting);

// One buffer or loan holds all these bytes, which are no part of a signal's frame or an exit word.
// So the access is a mere copy, with nothing to note or to redact. Most are, and this is quick.
bool is_mere_copy(const Process& process, sva::VirtualRange bytes, sva::Access access);

// The grants that touch some bytes within one page.
class Grants {
 public:
  Grants(const Process& process, sva::VirtualRange bytes);
  // They take reading to find, so ask only when the others do not do.
  void add_robust_lists(const sva::CallConventions& conventions, const Memory& memory);

  bool allow(const sva::MemoryAccess& access) const;
  // The write is to a length that may be returned, and only its value is refused.
  bool is_length() const;
  // Whether the bytes reach the end of a buffer.
  bool end_a_buffer() const;
  // Leaves only what the kernel may know.
  void redact(std::span<std::byte> data) const;

 private:
  void add(const sva::Buffer& buffer);
  template <typename Test>
  bool are_covered(Test test) const;

  const Process& process_;
  sva::VirtualRange bytes_;
  std::vector<sva::Buffer> buffers_;
  const Waiting* framed_ = nullptr;  // in whose window they lie
};

// The child that has this waiting thread's stack, or one that the thread will take back.
const Thread* borrower_of(const Process& process, const Waiting& waiting);
// The parent wants its stack again, so that child may never run.
void end_borrower(Process& process, const Waiting& waiting);

// Of each allowed write: keeps a copy if it may be part of a signal frame, and ends a thread whose
// exit word it sets.
void note_kernels_write(Process& process, sva::Virtual first, std::span<const std::byte> data);

}  // namespace policies::ghost
