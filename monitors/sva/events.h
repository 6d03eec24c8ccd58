// Part of sva/policy.h: what a policy is shown, and how it answers.
#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>

namespace sva {

inline constexpr std::size_t kMostCpus = 256;

// Addresses

inline constexpr std::uint64_t kPageSize = 4096;

template <typename Space>
class Address {
 public:
  constexpr Address() = default;
  constexpr explicit Address(std::uint64_t value) : value_(value) {}

  constexpr std::uint64_t value() const { return value_; }
  constexpr Address page() const { return Address(value_ - page_offset()); }
  constexpr std::uint64_t page_offset() const { return value_ % kPageSize; }

  constexpr Address operator+(std::uint64_t bytes) const { return Address(value_ + bytes); }
  constexpr Address operator-(std::uint64_t bytes) const { return Address(value_ - bytes); }
  constexpr std::uint64_t operator-(Address other) const { return value_ - other.value_; }
  constexpr auto operator<=>(const Address&) const = default;

 private:
  std::uint64_t value_ = 0;
};

using Virtual = Address<struct VirtualSpace>;
using Physical = Address<struct PhysicalSpace>;

template <typename AddressType>
struct Range {
  AddressType first;
  std::uint64_t size = 0;

  constexpr bool contains(AddressType address) const { return address - first < size; }
  constexpr bool contains(Range inner) const {
    return contains(inner.first) && inner.size <= size - (inner.first - first);
  }
  constexpr bool overlaps(Range other) const {
    return size != 0 && other.size != 0 && (contains(other.first) || other.contains(first));
  }
  constexpr bool operator==(const Range&) const = default;
};

using VirtualRange = Range<Virtual>;
using PhysicalRange = Range<Physical>;

// Memory accesses

enum class Access : std::uint8_t { kRead, kWrite };

enum class Road : std::uint8_t {
  kInstruction,   // operands, stacks and descriptor tables: all that has a virtual address
  kPageWalk,      // page-table entries, with their accessed and dirty bits
  kCpuStructure,  // VMX structures and SMRAM
  kDevice,
};

// An access that has not taken effect yet. It never crosses a page.
struct MemoryAccess {
  Access access = Access::kRead;
  Road road = Road::kInstruction;
  unsigned requester = 0;  // the CPU's index, or the device's
  PhysicalRange bytes;
  std::optional<Virtual> address = std::nullopt;
  std::span<const std::byte> data = {};  // of a write
};

// An access that the page tables, or a stale entry in the TLB, permit.
struct MappingUse {
  Virtual page;
  Physical frame;
  bool is_fetch = false;
  bool by_user = false;
  bool user_page = false;
};

// Instructions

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
  // too, and each element of a string. The probe runs before the access, which is in
  // `accessed()`. A denial stops the whole instruction.
  kLoad,
  kStore,
};

enum class Privilege : std::uint8_t { kAny, kKernel, kUser };
enum class VmxContext : std::uint8_t { kAny, kRoot, kGuest };  // kRoot includes VMX being off

// Every part that is given must match. Code that cannot match pays nothing.
struct ProbeFilter {
  std::optional<Virtual> address = std::nullopt;
  std::optional<InstructionClass> instruction_class = std::nullopt;
  Privilege privilege = Privilege::kAny;
  VmxContext context = VmxContext::kRoot;
};

enum Register : std::uint8_t {
  // clang-format off
  kRax, kRcx, kRdx, kRbx, kRsp, kRbp, kRsi, kRdi, kR8, kR9, kR10, kR11, kR12, kR13, kR14, kR15
  // clang-format on
};

// An instruction that faults and is tried again is probed again.
struct Instruction {
  Virtual address;
  Virtual next;  // the following instruction: a call's return address
  // A near transfer's destination, the value for a control register or an MSR, or the address of
  // the interrupt table; otherwise 0.
  std::uint64_t target = 0;
  std::array<std::uint64_t, 16> registers = {};  // by Register, as before the instruction
  std::uint32_t cpu = 0;
  // Of the control register or MSR, or the table's limit; otherwise 0.
  std::uint32_t register_number = 0;
  InstructionClass instruction_class = InstructionClass::kOther;
  bool user = false;

  // For kLoad and kStore.
  constexpr VirtualRange accessed() const { return {Virtual(target), register_number}; }

  // At a function's first instruction: its integer argument 0 to 5, by the System V convention.
  constexpr std::uint64_t argument(unsigned index) const {
    constexpr std::array kArguments = {kRdi, kRsi, kRdx, kRcx, kR8, kR9};
    return registers[kArguments.at(index)];
  }
};

// An interrupt or exception that has just been delivered, or a 64-bit IRET that has just been done.
struct InterruptTransfer {
  struct Place {
    Virtual code;
    Virtual stack;
    bool user = false;
  };

  Place from;  // what the interrupt saved, or the IRET itself
  Place to;
  std::optional<std::uint8_t> vector = std::nullopt;  // none for an IRET
  std::uint32_t cpu = 0;
};

// A system call of a 64-bit program.
struct Call {
  std::uint64_t number = 0;
  std::string name = {};  // such as "openat"
  std::array<std::uint64_t, 6> arguments = {};
  Virtual thread = {};  // as Guest::current_thread
  // An error is its number negated, on every system. At entry: what a denied call returns (EPERM).
  // At its end there is none if the thread goes on elsewhere: in a signal handler, say.
  std::optional<std::int64_t> result = -1;
};

// Verdicts

enum class Denial : std::uint8_t {
  kSkip = 1,   // a write is dropped, a read yields zeros, an instruction does nothing
  kFault = 2,  // an instruction raises #GP(0); for a memory access, the same as kSkip
};

struct Process {
  std::int64_t pid = 0;
  std::string name;
};

// An instruction that set something going, such as a device's transfer.
struct Origin {
  std::uint64_t position = 0;  // the number of instructions before it
  Virtual instruction = {};
  std::uint32_t cpu = 0;
  std::optional<Process> process = std::nullopt;
};

struct Violation {
  std::string_view rule;  // one of the policy's few fixed names, such as "code-write"
  std::optional<Virtual> address = std::nullopt;
  std::optional<Physical> physical = std::nullopt;
  std::string detail = {};  // may hold guest text, which is made harmless for you
  Denial denial = Denial::kSkip;
  // The code to name as the symbol, where the instruction is in a thunk that much code shares.
  std::optional<Virtual> on_behalf_of = std::nullopt;
  // Whom to blame, in place of the instruction and process that are running.
  std::optional<Origin> origin = std::nullopt;
};

// Only Context::report makes a verdict that denies, so nothing is denied without a record.
class Verdict {
 public:
  static constexpr Verdict allow() { return Verdict(0); }
  constexpr bool allows() const { return code_ == 0; }
  constexpr std::uint8_t code() const { return code_; }  // 0, or a Denial

 private:
  friend class Context;
  constexpr explicit Verdict(std::uint8_t code) : code_(code) {}
  std::uint8_t code_;
};

}  // namespace sva
