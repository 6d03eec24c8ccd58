// FreeBSD's honest changes to its own code after boot, known by their site and their bytes:
//
//   - a static tracepoint, listed in the kernel's own set, turns into its jump or into NOPs;
//   - DTrace or a debugger puts INT3 on the first byte of an instruction, and takes it off again.
//
// Who makes the change does not matter.
#pragma once

#include <cstddef>
#include <map>
#include <vector>

#include "monitors/hooks.h"
#include "monitors/kernel.h"

namespace monitors::freebsd_guest {

class Patching {
 public:
  Patching(Hardware& hardware, const Kernel& kernel);  // may throw sva::CannotArm

  // At the end of the trusted boot.
  void learn_tracepoints();
  bool is_honest(const sva::MemoryAccess& write) const;

  void visit(sva::StateVisitor& visitor);

 private:
  struct Tracepoint {
    sva::Virtual site;
    sva::Virtual target;
  };

  sva::Virtual address_of(const sva::MemoryAccess& write) const;
  void note_breakpoint(const sva::MemoryAccess& write);
  bool fits_tracepoint(sva::Virtual address, std::span<const std::byte> data) const;
  bool starts_instruction(sva::Virtual address) const;

  Hardware& hardware_;
  const Kernel& kernel_;
  sva::KernelSection code_;
  std::vector<Tracepoint> tracepoints_;             // in order of site
  std::map<sva::Virtual, std::byte> hidden_bytes_;  // what each INT3 replaced
  Hooks hooks_;
};

}  // namespace monitors::freebsd_guest
