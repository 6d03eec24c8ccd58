// The powers of a policy that takes the system calls of protected programs before their kernel
// does. It rests on the policy that keeps those programs' memory and registers.
#pragma once

#include <compare>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sva/programs.h"

namespace sva {

struct ProtectedThread {
  Owner process = Owner::kNobody;
  ThreadName name = ThreadName::kUnknown;

  auto operator<=>(const ProtectedThread&) const = default;
};

struct ProgramIdentity {
  std::string path;  // of Programs::chosen_paths, the one whose pin it is held to
  // Nothing if the kernel could still change them.
  std::optional<std::vector<std::string>> arguments = std::nullopt;
  std::optional<std::vector<std::string>> environment = std::nullopt;
};

// As the program itself would use it, but false where that would fault.
class ProgramMemory {
 public:
  virtual ~ProgramMemory() = default;

  virtual bool read(Virtual first, std::span<std::byte> data) = 0;
  virtual bool write(Virtual first, std::span<const std::byte> data) = 0;
  virtual bool can_write(Virtual page) = 0;
};

class CallRouter {
 public:
  virtual ~CallRouter() = default;

  // Before a chosen program's first instruction. Gives the types of auxiliary values to withhold.
  virtual std::vector<std::uint64_t> on_start(ProtectedThread thread,
                                              const ProgramIdentity& program) = 0;
  // The thread has started some program, after `on_start` if that is a chosen one; or it has ended.
  virtual void on_exec_end(ThreadName thread) = 0;
  virtual void on_spawn(ProtectedThread parent, ProtectedThread child, bool shares_files) = 0;
  // These two never run again, whatever the kernel does.
  virtual void on_thread_end(ProtectedThread thread) = 0;
  virtual void on_process_end(Owner process) = 0;

  // Whatever call is left in the registers is the one that the kernel gets.
  virtual void on_call(ProtectedThread thread, GeneralRegisters& registers,
                       ProgramMemory& memory) = 0;
  // A handler is about to run, before the return of the call that was made with this stack pointer.
  virtual void on_signal(Owner process, Virtual stack, std::uint64_t signal) = 0;
  // The registers hold the result, unless the call is to be made again. Gives whether it is.
  virtual bool on_return(Owner process, GeneralRegisters& registers, bool is_repeated,
                         ProgramMemory& memory) = 0;
};

// Programs::keeper is one of these too.
class RoutingKeeper {
 public:
  virtual ~RoutingKeeper() = default;

  virtual void route_by(std::shared_ptr<CallRouter> router) = 0;
};

}  // namespace sva
