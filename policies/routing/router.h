// Follows the routed programs, and takes each of their calls through its errands.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <utility>
#include <vector>

#include "policies/routing/call.h"
#include "sva/routing.h"

namespace policies::routing {

class Router final : public sva::CallRouter {
 public:
  explicit Router(PrivateOs os) : os_(std::move(os)) {}

  std::vector<std::uint64_t> on_start(sva::ProtectedThread thread,
                                      const sva::ProgramIdentity& program) override;
  void on_exec_end(sva::ThreadName thread) override;
  void on_spawn(sva::ProtectedThread parent, sva::ProtectedThread child,
                bool shares_files) override;
  void on_thread_end(sva::ProtectedThread thread) override;
  void on_process_end(sva::Owner process) override;
  void on_call(sva::ProtectedThread thread, sva::GeneralRegisters& registers,
               sva::ProgramMemory& memory) override;
  void on_signal(sva::Owner process, sva::Virtual stack, std::uint64_t signal) override;
  bool on_return(sva::Owner process, sva::GeneralRegisters& registers, bool is_repeated,
                 sva::ProgramMemory& memory) override;

  void visit(sva::StateVisitor& visitor);

 private:
  struct ThreadKey {
    std::uint64_t process = 0;
    sva::ThreadName name = sva::ThreadName::kUnknown;

    auto operator<=>(const ThreadKey&) const = default;
  };
  using CallEntry = std::map<CallPlace, Progress>::iterator;

  static ThreadKey key_of(sva::ProtectedThread thread);
  void begin(sva::ProtectedThread thread, Process& process, Table& table,
             sva::GeneralRegisters& registers, sva::ProgramMemory& memory);
  void inherit(Call& call, const Table& bequest);
  void give_streams(Call& call, const sva::ProgramIdentity& program);
  bool hands_over_terminal(const sva::ProgramIdentity& program);
  CallEntry forget(CallEntry call);

  PrivateOs os_;
  std::map<ThreadKey, Id<Table>> threads_;
  // These two only save looking there.
  std::optional<sva::ProtectedThread> last_caller_;
  Table* last_table_ = nullptr;
};

}  // namespace policies::routing
