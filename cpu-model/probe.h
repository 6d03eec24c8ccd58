// Instruction probes. The interpreter calls a probe's native code; the JIT inlines its bitcode
// into the regions where its filter can match, and nowhere else.
//
// In compiled code, a path of the probe that calls something without a body in its bitcode leaves
// the region, and the probe then runs natively from its start. So a probe may call anything, and
// always sees exact state when it does. One that can store and then make such a call cannot be
// restarted, and always runs natively.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <variant>
#include <vector>

#include "cpu-model/address.h"
#include "cpu-model/bus.h"

namespace cpu {

enum class InstructionClass : std::uint8_t {
  kOther,
  // Near transfers in 64-bit code. A probe that names one of these runs once the target is known,
  // and a denial takes the transfer back. Every other probe runs before its instruction.
  kCall,
  kIndirectCall,
  kIndirectJump,
  kReturn,
  kInterruptReturn,
  kSystemCall,
  kSystemReturn,
  kControlRegisterWrite,
  kMsrWrite,
  kVmEntry,
  // LIDT. Its probe too runs once the target is known, and a denial takes it back.
  kInterruptTableLoad,
  kCpuid,
  // VMPTRLD. Its probe runs once it is done, with the current VMCS as the target. After a denial
  // it has failed instead.
  kVmcsLoad,
  kVmxOn,
  kVmxOff,
  // Each operand in memory that an instruction of 64-bit code reads or writes: those on the stack
  // too, and each element of a string. The probe runs before the access, with its address as the
  // target and its size as the register number.
  kLoad,
  kStore,
};

enum class Privilege : std::uint8_t { kAny, kKernel, kUser };
enum class VmxContext : std::uint8_t { kAny, kRoot, kGuest };  // kRoot includes VMX being off

// Every part that is given must match.
struct ProbeFilter {
  std::optional<Virtual> address = std::nullopt;
  std::optional<InstructionClass> instruction_class = std::nullopt;
  Privilege privilege = Privilege::kAny;
  VmxContext context = VmxContext::kRoot;
};

// Plain integers, because sva/policy.h mirrors this layout.
struct ProbeEvent {
  std::uint64_t address;
  std::uint64_t next;  // of the following instruction: a call's return address
  // A near transfer's destination, the value for a control register or an MSR, or the address of
  // the interrupt table; otherwise 0.
  std::uint64_t target;
  // RAX, RCX, RDX, RBX, RSP, RBP, RSI, RDI, R8 to R15, as they were before the instruction.
  std::array<std::uint64_t, 16> registers;
  std::uint32_t cpu;
  std::uint32_t
      register_number;  // of the control register or MSR, or the table's limit; otherwise 0
  InstructionClass instruction_class;
  bool user;
};

enum class Verdict : std::uint8_t {
  kAllow,
  kSkip,   // the instruction does nothing, and the next one runs
  kFault,  // the instruction raises #GP(0)
};

// A test of a word's low half. Memory is read only by way of the TLB, and a cue whose memory cannot
// be read so counts as given.
struct Cue {
  static constexpr unsigned kGsBase = 16;
  enum class Wants : std::uint8_t { kAnyBit, kNoBit };

  // kGsBase, a general register but RSP by its number in ProbeEvent, or a word of the probe's own.
  std::variant<unsigned, const std::uint64_t*> start;
  // Each is added to the word so far, which is then replaced by the one at that address. Only for
  // probes of kernel mode.
  std::vector<std::int32_t> loads = {};
  std::uint32_t bits;
  Wants wants = Wants::kAnyBit;
};

// An instruction that faults and is tried again is probed again.
struct InstructionProbe {
  using Function = Verdict (*)(void* state, const ProbeEvent* event);

  ProbeFilter filter;
  // Inlined if it has external linkage and its symbol is in bitcode given to
  // Processors::add_probe_bitcode. Otherwise compiled code leaves to call it.
  Function function = nullptr;
  void* state = nullptr;
  // If it has any, it is called only when one is given, and is not inlined. Stitched code tests
  // them itself. They must last as long as `state`, and are not for probes of a class.
  std::span<const Cue> cues = {};
};

// An access that the page tables or the TLB permit.
struct MappingUse {
  Virtual page;
  Physical frame;
  Access access;
  CpuIndex cpu;
  bool by_user;
  bool user_page;
  // Where the entries lie that led here, from the top. Empty unless a 64-bit walk was just made.
  std::span<const Physical> entries;
  Physical root = {};  // that CR3 names
  bool in_vmx_guest = false;
  bool by_owner = false;  // an instruction of the present Owner, and not the delivery of an event
  // A probe sets this to let the present Owner past the watches that yield to one.
  bool is_owned = false;
  // A probe sets this if the frame is watched, and it need not see the kernel do the same again
  // before the next other use or recheck.
  bool is_settled = false;
};

// Is shown the first use after each walk, the first after Processors::recheck_mappings, and any
// number of others: how many depends on the engine. So it may act on a use that it allows only
// once. kFault raises #GP(0). After kSkip the TLB maps the page to `frame` as the probe left it.
using MappingProbe = std::function<Verdict(MappingUse& use)>;

enum class ProbeId : std::uint32_t {};

}  // namespace cpu
