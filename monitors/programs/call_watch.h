// Shows one policy the system calls of every program, and their results.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "monitors/guest_os.h"
#include "monitors/hooks.h"
#include "monitors/programs/program_os.h"

namespace monitors {

class CallWatch {
 public:
  // May throw sva::CannotArm.
  CallWatch(Hardware& hardware, const GuestOs& os);

  void on_entry(std::function<sva::Verdict(sva::Call&)> watcher);
  void on_return(std::function<void(const sva::Call&)> watcher);

  void visit(sva::StateVisitor& visitor);

 private:
  struct OpenCall {
    sva::GeneralRegisters registers;
    sva::Virtual returns_to;
    std::int64_t pid;  // a thread may be killed in its call, and its structure used again
  };

  sva::Verdict enter(const sva::Instruction& instruction);
  void open();
  void leave();
  std::int64_t pid() const;
  sva::Call call_in(const sva::GeneralRegisters& registers, sva::Virtual thread) const;
  void answer(std::int64_t result);

  Hardware& hardware_;
  const GuestOs& guest_;
  std::unique_ptr<ProgramOs> os_;
  bool negates_errors_;
  std::vector<std::function<sva::Verdict(sva::Call&)>> entry_watchers_;
  std::vector<std::function<void(const sva::Call&)>> return_watchers_;
  // Within one step: a call that another policy may yet deny or answer.
  std::optional<OpenCall> entering_;
  std::map<sva::Virtual, OpenCall> open_calls_;  // by thread
  Hooks hooks_;
};

}  // namespace monitors
