// What lies where in Linux's generated code: BPF programs and trampolines, and the instructions
// that kprobes have copied. Noted when the kernel puts it there, from the first of the boot.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>

#include "monitors/guest_os.h"
#include "monitors/hooks.h"

namespace monitors::linux_guest {

struct GeneratedFunction {
  sva::VirtualRange bytes;  // from its entry
  sva::Virtual tail_entry;  // where another BPF program may jump in, or else the entry
};

class GeneratedCode {
 public:
  GeneratedCode(Hardware& hardware, const GuestOs& os, std::function<void()> withdrawn);

  // These two answer only for places in the kernel map's generated code.
  const GeneratedFunction* function_at(sva::Virtual address) const;
  // The place that corresponds to this one in or just after a copied instruction.
  std::optional<sva::Virtual> original_of(sva::Virtual copy) const;
  const Region* region_at(sva::Virtual address) const;

  void forget(sva::VirtualRange bytes);
  void visit(sva::StateVisitor& visitor);

 private:
  void observe(std::string_view function, void (GeneratedCode::*method)(const sva::Instruction&));
  void on_bpf_copy(const sva::Instruction& entry);
  void on_bpf_invalidate(const sva::Instruction& entry);
  void on_bpf_trampoline(const sva::Instruction& entry);
  void on_instruction_copy(const sva::Instruction& entry);
  void add(const GeneratedFunction& function);

  const GuestOs& os_;
  std::function<void()> withdrawn_;
  std::map<sva::Virtual, GeneratedFunction> functions_;  // by entry
  std::map<sva::Virtual, sva::Virtual> originals_;       // by copy
  Hooks hooks_;
};

}  // namespace monitors::linux_guest
