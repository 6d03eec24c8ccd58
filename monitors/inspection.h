// What the monitor knows of the guest, for debuggers. Asking changes nothing in the guest, and for
// an unknown guest only a symbol file gives answers, at its own addresses. Text from modules and
// processes is the guest's own: hostile.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "monitors/guest_os.h"

namespace monitors {

class Inspection {
 public:
  // `os` is null until the kernel is recognised.
  Inspection(const Hardware& hardware, const GuestOs* os, const SymbolFiles& files);

  // Its symbols, types and version. Null for an unknown guest.
  const Kernel* kernel() const { return os_ == nullptr ? nullptr : &os_->kernel(); }
  sva::VirtualRange kernel_image() const;
  // With the kernel's half in view, even under page-table isolation.
  AddressSpace address_space(cpu::CpuIndex cpu) const;
  std::optional<sva::Process> process_on(cpu::CpuIndex cpu) const;
  std::vector<Symbol> kernel_symbols() const;

  std::vector<LoadedModule> modules() const;
  std::vector<Symbol> symbols_of(const LoadedModule& module) const;
  // "function+0x12", "function+0x12 [module]", or empty.
  std::string name_of(sva::Virtual address) const;
  // In the kernel, or else in a module.
  std::optional<Symbol> lookup(std::string_view name) const;
  std::optional<SourceLine> source_of(sva::Virtual address) const;
  // In words, such as "kernel code" or "data".
  std::string frame_type(sva::Physical address) const;
  // Whether an exception could name the instruction there.
  bool can_be_excepted(sva::Virtual address) const;

 private:
  const Hardware& hardware_;
  const GuestOs* os_;
  const SymbolFile* stand_in_ = nullptr;
};

}  // namespace monitors
