// The powers of a policy that stands between programs and their kernel: it sees each passage
// between the two, replaces registers, and keeps frames for a program alone. Such a policy changes
// the run, and there can be one of them at a time.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "sva/keys.h"
#include "sva/policy.h"
#include "sva/system_calls.h"

namespace sva {

struct ThreadRegisters {
  GeneralRegisters general = {};
  Virtual rip = {};
  std::uint64_t flags = 0;
  Virtual fs_base = {};
  Virtual gs_base = {};
};

// The x87, SSE and AVX registers. All zeros is their initial state.
using VectorRegisters = std::array<std::byte, 640>;

// What the kernel calls a thread. It may lie, so a name can only choose among equals.
enum class ThreadName : std::uint64_t { kUnknown };
// Whoever runs in user mode, by the policy's own numbering.
enum class Owner : std::uint32_t { kNobody };

struct KernelEntry {
  enum class Road : std::uint8_t {
    kSystemCall,  // RCX and R11 hold the program's place and flags
    kInterrupt,   // or an exception; `code` and `stack` are what it saved
    kSuspension,  // an SMI or INIT is about to be taken
    kOther,       // the program's place is lost
  };

  Road road = Road::kOther;
  Virtual code = {};
  Virtual stack = {};
};

// As MappingUse, and shown as often. An address space goes by its root, the one that the kernel
// uses where there are two.
struct PageUse {
  Virtual page;
  Physical frame;
  Physical root = {};
  Access access = Access::kRead;
  bool is_fetch = false;
  bool is_user_page = false;
  bool by_owner = false;
  bool is_fresh = false;  // the tables have just been walked, under either engine
  // Set it to let the owner reach the frame unseen, until `recheck`.
  bool is_owned = false;
  // Set it to raise #GP(0) in a program that was stopped for a violation.
  bool is_refused = false;
  // Every use of a guarded frame by the kernel is shown. Set it and it may be spared those that
  // repeat this one, until another use is shown or anything is rechecked.
  bool is_settled = false;
};

struct UserMapping {
  Physical frame;
  bool is_writable = false;
  bool is_dirty = false;
};

struct PagingHabits {
  bool has_copy_routine = false;    // which makes every copy of a page that is still mapped
  bool swaps_mapped_pages = false;  // once they are write-protected
};

// All that these say of the kernel's doings comes from the kernel. Use it to take rights away, or
// to learn when to look.
class ProgramListener {
 public:
  virtual ~ProgramListener() = default;

  // Between two instructions, so the registers may be replaced.
  virtual void on_kernel_entry(const KernelEntry& entry) = 0;
  virtual void on_user_return() = 0;

  // After Programs::follow_pages. Verdicts are those of Context::vet_mappings.
  virtual Verdict on_page_use(PageUse& use) = 0;
  // Not under a kernel that has a routine for copying pages.
  virtual void on_page_fault(Virtual address) = 0;

  // For frames given to Programs::guard. `redact` may change what the read just allowed gives.
  // `ignores` says that the other two would do nothing, and how often it is asked depends on the
  // engine.
  virtual bool allows(const MemoryAccess& access) = 0;
  virtual void redact(std::span<std::byte> data) = 0;
  virtual bool ignores(const MemoryAccess& access) const = 0;
  // The answers that other policies get, from Guest::frame_type and Guest::is_granted.
  virtual bool is_ghost(Physical frame) const = 0;
  virtual bool is_granted(const MemoryAccess& access) const = 0;

  // The running thread has left its program for a new one.
  virtual void on_exec() = 0;
  // The running thread's fork has just copied the tables of these pages, and nothing has faulted
  // since.
  virtual void on_tables_copied(VirtualRange pages) = 0;
  // The running thread has made another, which has not run yet.
  virtual void on_spawn(ThreadName child, Physical root) = 0;
  virtual void on_thread_end(ThreadName thread) = 0;
  virtual void on_space_end(Physical root) = 0;
  // The running thread is getting hold of these pages for a device, and later starts the device.
  virtual void on_pinning(VirtualRange pages) = 0;
  virtual void on_device_start() = 0;
};

class Programs {
 public:
  enum class Guard : std::uint8_t { kNothing, kWrites, kEverything };

  virtual ~Programs() = default;

  // Once. The listener must last as long as the policy.
  virtual void listen(ProgramListener& listener) = 0;
  // The listener of whichever policy has one, so that another can build on it. Null if none has.
  virtual ProgramListener* keeper() const = 0;
  // Costs time from then on, so call it when there is a program to protect.
  virtual void follow_pages() = 0;
  virtual const CallConventions& conventions() const = 0;
  virtual PagingHabits habits() const = 0;

  // The paths that the user has asked to have protected.
  virtual const std::vector<std::string>& chosen_paths() const = 0;
  // The manifest that the user has pinned one of them to, or nothing.
  virtual std::span<const std::byte> pin_of(const std::string& path) const = 0;
  virtual Keys& keys() = 0;
  // The whole pages of code that the kernel maps into every program, as they are now: its vDSO.
  virtual std::vector<std::byte> lent_code() const = 0;
  // Logs that the running process is protected, and which of those paths name it.
  virtual void note_protected(std::string_view cause, const std::vector<std::string>& paths) = 0;
  // Follows from the run's seed, and the guest cannot learn it.
  virtual std::array<std::byte, 32> secret() const = 0;

  // Of the running CPU.
  virtual unsigned cpu() const = 0;
  virtual Physical root() const = 0;
  virtual ThreadName thread() const = 0;
  virtual bool runs_64_bit_code() const = 0;
  virtual bool runs_copy_routine() const = 0;
  // The file that the thread was started from, without links, and the bytes of its arguments and
  // environment. Each is empty if the adapter cannot tell.
  virtual std::string program_path() const = 0;
  virtual VirtualRange argument_bytes() const = 0;
  // If an instruction's probe moves RIP, the instruction does not run.
  virtual ThreadRegisters registers() const = 0;
  virtual void set_registers(const ThreadRegisters& registers) = 0;
  virtual VectorRegisters vector_registers() const = 0;
  void set_vector_registers(const VectorRegisters& vectors) { load_thread(registers(), vectors); }
  // Both kinds at once. The first leaves the vector registers in their initial state.
  virtual void save_thread(ThreadRegisters& registers, VectorRegisters& vectors) = 0;
  virtual void load_thread(const ThreadRegisters& registers, const VectorRegisters& vectors) = 0;
  // It holds until that CPU leaves user mode, or a snapshot is loaded.
  virtual void set_owner(unsigned cpu, Owner owner) = 0;

  virtual std::optional<UserMapping> mapping(Physical root, Virtual address) const = 0;
  // Live memory; empty unless the frame is RAM. A probe must ask afresh and never keep it: inlined,
  // it may run after its instruction's store.
  virtual std::span<const std::byte> contents(Physical frame) const = 0;
  // Unseen by any watch.
  virtual void write(Physical address, std::span<const std::byte> data) = 0;
  // Guards are not saved in snapshots.
  virtual void guard(Physical frame, Guard guard) = 0;
  virtual void drop_guards() = 0;
  // Has `on_page_use` shown the next use of the frame in user mode, or of any frame.
  virtual void recheck(Physical frame) = 0;
  virtual void recheck_all(Privilege privilege) = 0;
};

}  // namespace sva
