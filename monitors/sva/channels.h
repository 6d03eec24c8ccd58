// The powers of a policy that closes side channels: it divides the cache, follows page tables, and
// has the kernel do something for a protected program before that goes on. There can be one such
// policy at a time.
#pragma once

#include <cstdint>
#include <optional>

#include "sva/policy.h"
#include "sva/system_calls.h"

namespace sva {

// What a program has asked to be able to do with some of its pages.
struct PageRights {
  bool is_readable = false;
  bool is_writable = false;
  bool is_executable = false;
};

// The system calls by which programs say how their pages are to be mapped.
class PagingCalls {
 public:
  struct RightsChange {
    VirtualRange pages;  // empty for a call that maps, as its result says where
    PageRights rights;
  };

  virtual ~PagingCalls() = default;

  virtual std::optional<RightsChange> rights_in(const GeneralRegisters& call) const = 0;
  // Each fails without a signal. The first maps pages as an access would, and the second makes a
  // stack grow down to a page.
  virtual GeneralRegisters populate(VirtualRange pages, Access access) const = 0;
  virtual GeneralRegisters grow_stack(Virtual page) const = 0;
};

struct ProgramFault {
  Virtual address;
  Access access = Access::kRead;
  bool is_fetch = false;
};

class ChannelListener {
 public:
  virtual ~ChannelListener() = default;

  // Both come between two instructions of a program that has an Owner. The first follows its return
  // from the kernel. The second follows whatever another CPU or a device has done, but comes at
  // other times too, which depend on the engine: it must do nothing unless something has happened.
  virtual void on_return() = 0;
  virtual void on_resumption() = 0;
  // Of user mode. It has been delivered, and the kernel has not run yet.
  virtual void on_fault(const ProgramFault& fault) = 0;
  // To a frame given to `watch_table`, by anything but a page walk.
  virtual void on_table_write(PhysicalRange bytes) = 0;
};

class Channels {
 public:
  virtual ~Channels() = default;

  // Nothing if the machine has no cache.
  virtual std::optional<std::uint64_t> cache_ways() const = 0;
  // Sets ways aside for whichever Owner runs, and for the trusted layer, for as long as the policy
  // is armed. They, and the rest, must be two each at least.
  virtual void partition_cache(std::uint64_t owners_ways, std::uint64_t trusted_ways) = 0;

  // Null if the adapter knows none.
  virtual const PagingCalls* paging_calls() const = 0;
  // Once. The listener must last as long as the policy.
  virtual void listen(ChannelListener& listener) = 0;
  // Watches are not saved in snapshots.
  virtual void watch_table(Physical frame, bool is_watched) = 0;
  virtual void drop_watches() = 0;

  // The rest is about the running CPU.
  virtual Physical top_table() const = 0;
  // Something has happened: `on_resumption` is to come before an Owner's next instruction.
  virtual void step_in_soon() = 0;
  // From `on_return` or `on_resumption`: makes a system call once that is over, with the registers
  // as they are then. False if the kernel has turned SYSCALL off.
  virtual bool call_kernel() = 0;
  // From `on_fault`.
  virtual void set_fault_address(Virtual address) = 0;
};

}  // namespace sva
