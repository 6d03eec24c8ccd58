// Reads the few fields of FreeBSD's structures that no call into the kernel can give. All of it is
// hostile, so every walk is bounded.
//
// A stock kernel has no types in memory. But within a major release it keeps these fields in place,
// for the sake of modules, and its own code must bear each offset out.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "monitors/files/kernels_view.h"

namespace monitors::freebsd_files {

// FreeBSD's numbers.
enum Error : std::int32_t {
  kRestart = -1,
  kNoError = 0,
  kInterrupted = 4,
  kInputError = 5,
  kBadFormat = 8,
  kNoMemory = 12,
  kNoAccess = 13,
};

struct File {
  sva::Virtual vnode;  // if it is a regular file's
  sva::Virtual data;
  bool can_read = false;
  bool can_write = false;
};

// A mapping of something other than the process's own memory.
struct Mapping {
  sva::Virtual end;
  sva::Virtual object;  // under any private copies
};

class Structures {
 public:
  // Throws sva::CannotArm if this kernel is not laid out as they are known.
  Structures(const Hardware& hardware, const GuestOs& os);

  AddressSpace space() const { return memory_.space(); }
  template <typename T = sva::Virtual>
  T at(sva::Virtual address) const {
    return memory_.at<T>(address);
  }

  File file(sva::Virtual address) const;
  sva::Virtual vnode_of_exec(sva::Virtual parameters) const;
  // Given the arguments of any operation on a vnode.
  sva::Virtual vnode_of_operation(sva::Virtual arguments) const;
  sva::Virtual operations_of(sva::Virtual vnode) const;
  // As in procfs, where reading has side effects and contents do not last.
  bool is_made_up(sva::Virtual vnode) const;
  // The vnode that counts the file's writers, which under nullfs is the lower. Zero if none counts
  // them all: tmpfs leaves out those that write through a mapping.
  sva::Virtual keeper_of(sva::Virtual vnode) const;
  bool has_writers(sva::Virtual vnode) const;

  // Of the running thread.
  sva::Virtual thread() const;
  sva::Virtual credentials() const;
  sva::Virtual map() const;
  bool is_killed() const;
  // The first that overlaps these addresses. The map must be locked.
  std::optional<Mapping> mapping_in(sva::Virtual first, sva::Virtual end) const;

  bool is_anonymous(sva::Physical frame) const;

 private:
  sva::Virtual process() const;
  sva::Virtual entry_after(sva::Virtual entry, std::uint64_t& steps_left) const;

  const Hardware& hardware_;
  const GuestOs& os_;
  KernelsView memory_;
  std::optional<sva::Virtual> made_up_operations_;
  sva::Virtual page_zero_;  // where the structure for the frame at address 0 would be
};

}  // namespace monitors::freebsd_files
