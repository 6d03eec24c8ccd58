// What an adapter knows of how its kernel runs programs.
#pragma once

#include <string>

#include "monitors/hooks.h"
#include "sva/channels.h"
#include "sva/programs.h"

namespace monitors {

class ProgramOs {
 public:
  virtual ~ProgramOs() = default;

  // Adds the probes behind the listener's news of threads, address spaces and devices.
  virtual void follow(Hooks& hooks, sva::ProgramListener& listener) const = 0;
  virtual const sva::CallConventions& conventions() const = 0;
  // The root that stands for this one's address space.
  virtual sva::Physical space_of(sva::Physical root) const = 0;
  // False if that reads the guest's memory, and so may change unseen.
  virtual bool space_follows_from_root() const { return false; }

  // Of a call that is made by way of another: the registers that would make it directly.
  virtual sva::GeneralRegisters direct_form(const sva::GeneralRegisters& call) const {
    return call;
  }

  // As on sva::Channels.
  virtual const sva::PagingCalls* paging_calls() const { return nullptr; }

  // As on sva::Programs.
  virtual sva::PagingHabits habits() const { return {}; }
  virtual bool runs_copy_routine() const { return false; }
  virtual std::vector<std::byte> lent_code() const { return {}; }
  virtual sva::ThreadName thread(const cpu::Registers& registers) const = 0;
  virtual std::string program_path() const { return {}; }
  virtual sva::VirtualRange argument_bytes() const { return {}; }
};

}  // namespace monitors
