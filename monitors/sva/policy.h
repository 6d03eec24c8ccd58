// All that a policy sees of sva-emu. Needs C++20 and its standard library, nothing else.
//
// A policy is armed once, when the guest's kernel has booted. It then watches frames and probes
// instructions, and denies by reporting a violation. Everything happens on one thread, while the
// guest stands still. A policy must be a function of what it reads here (no host time, files or
// randomness), or runs stop being repeatable.
//
// Guest memory is hostile once the policy is armed: use it to name things, never to grant access.
#pragma once

#include <array>
#include <compare>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <stdexcept>
#include <string>
#include <string_view>
#include <type_traits>
#include <utility>
#include <vector>

// Rises when this header gains something. Source written for an earlier version still compiles.
#define SVA_POLICY_VERSION 1

namespace sva {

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
  std::uint32_t register_number =
      0;  // of the control register or MSR, or the table's limit; otherwise 0
  InstructionClass instruction_class = InstructionClass::kOther;
  bool user = false;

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

// The guest

enum class FrameType : std::uint8_t { kData, kCode, kReadOnlyData, kPageTable, kGhost };

enum class CodeOrigin : std::uint8_t { kImage, kModule, kGenerated };

// Whole pages of kernel code that came by an honest road.
struct CodeRegion {
  VirtualRange bytes;
  CodeOrigin origin = CodeOrigin::kImage;
  std::string name = {};                // of the module, or of what generated it
  std::vector<Virtual> functions = {};  // their entries, in order; none in generated code
};

// Of the running CPU.
struct ControlRegisters {
  std::uint64_t cr0 = 0;
  std::uint64_t cr4 = 0;
  Virtual interrupt_table;
};

// An entry of the interrupt table.
struct Gate {
  std::uint16_t handler_low, selector, attributes, handler_middle;
  std::uint32_t handler_high, reserved;

  constexpr Virtual handler() const {
    return Virtual(std::uint64_t{handler_high} << 32 | std::uint64_t{handler_middle} << 16 |
                   handler_low);
  }
};

// What can be known of a guest. Each is needed by the facts that name it.
enum class Knowledge : std::uint8_t {
  kImageCode,
  kImageReadOnlyData,
  kAllCode,         // that of modules, and generated code
  kModulePatching,  // without it, the code of modules is not watched
  kPageTables,
  kSystemCallTable,
  kEntryPoints,
};

struct Module {
  std::string name;
  std::vector<VirtualRange> regions;
};

// Each entry starts with the address of its handler.
struct SystemCallTable {
  Virtual first;
  std::uint64_t count = 0;
  std::uint64_t entry_size = 0;
  // The bytes that lead a call to its handler, and that no honest kernel changes after boot.
  std::vector<VirtualRange> fixed = {};
};

// Thrown by Policy::arm, or by a fact that this guest cannot give. The message finishes the
// sentence "The policy could not arm: ...".
class CannotArm : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A call or an interrupt in kernel mode that has not returned yet.
struct Frame {
  static constexpr std::uint64_t kVectors = 256;
  static constexpr Virtual kUnknown{kVectors};  // for `running`

  Virtual stack;  // where a call put its return address, or the interrupted stack pointer
  Virtual resumes_at;
  Virtual running;  // a place in the code that runs in a call's frame, or an interrupt's vector

  constexpr bool is_interrupt() const { return running.value() < kVectors; }
};

// What this kernel's control flow may do, beyond calls to entries and returns to callers. The
// answers rest on the kernel's code and on copies of its tables, never on its writable data.
// `frames` are those of the running thread, oldest first.
class ControlFlow {
 public:
  // How the return from an interrupt may differ from the interrupted point.
  enum class Resumption : std::uint8_t {
    kForbidden,
    kFixup,
    kJump,    // the handler has emulated a jump
    kCall,    // a call, whose return address is on top of the stack
    kReturn,  // a return, which is still to be checked
    kRepeat,  // the handler runs once more
  };

  virtual ~ControlFlow() = default;

  virtual bool is_entry(Virtual address) const = 0;
  // Calls `forget` whenever an entry or a jump may have ceased to be valid, for as long as it
  // lives.
  virtual void on_withdrawal(std::weak_ptr<std::function<void()>> forget) const = 0;
  // For a target that is not an entry.
  virtual bool may_call(std::span<const Frame> frames, Virtual from, Virtual target) const = 0;
  virtual bool may_jump(Virtual from, Virtual target) const = 0;
  // Code that makes an indirect branch for whoever calls it or jumps to it.
  virtual bool is_thunk(Virtual address) const = 0;
  // The thunks that do so by a call, and a return to another address than it pushed.
  virtual VirtualRange retpolines() const = 0;
  // The register that the retpoline at this address takes its target from.
  virtual Register retpoline_register(Virtual address) const = 0;
  // Code that returns for whoever jumps to it.
  virtual bool is_return_thunk(Virtual address) const = 0;

  // The first instructions of the functions that return on another thread's stack.
  virtual std::vector<Virtual> thread_switches() const = 0;
  // Instructions that are reached only on a stack that has been emptied.
  virtual std::vector<Virtual> stack_resets() const = 0;
  virtual bool starts_thread(Virtual target) const = 0;
  // Whether a thread that is switched away from with these frames never runs again.
  virtual bool ends_thread(std::span<const Frame> frames) const = 0;
  // Every frame that may be open now, on any stack, with `running` unknown. For arming only: it
  // believes the guest.
  virtual std::vector<Frame> open_frames() const = 0;

  // For a return from `slot` that is not to the newest frame: how many frames it honestly ends.
  virtual std::optional<std::size_t> frames_ended(std::span<const Frame> frames, Virtual slot,
                                                  Virtual target) const = 0;
  virtual Resumption resumption(const Frame& interrupt, Virtual target, Virtual stack) const = 0;
};

// Facts about the guest, the same for every operating system. Asking changes nothing in it.
class Guest {
 public:
  virtual ~Guest() = default;

  // Learnt during the trusted boot, so the guest cannot change these answers.
  virtual std::optional<Virtual> symbol(std::string_view name) const = 0;
  // `field` may be a path through nested structures, such as "se.vruntime".
  virtual std::optional<std::uint64_t> field_offset(std::string_view structure,
                                                    std::string_view field) const = 0;
  // Throws CannotArm, with the reason, if this guest does not give it.
  virtual void require(Knowledge knowledge) const = 0;
  // As they were at the end of boot. Each may throw CannotArm.
  virtual SystemCallTable system_call_table() const = 0;
  virtual VirtualRange interrupt_table() const = 0;
  // Where the kernel gives each CPU its own: that CPU's table, or its value of an MSR that `msr`
  // knows.
  virtual std::optional<VirtualRange> own_interrupt_table(std::uint32_t cpu) const = 0;
  virtual std::optional<std::uint64_t> own_msr(std::uint32_t cpu, std::uint32_t number) const = 0;

  // Kept outside the guest, from what its kernel does. Page tables are known only once some policy
  // vets mappings.
  virtual FrameType frame_type(Physical address) const = 0;
  virtual std::vector<CodeRegion> code_regions() const = 0;
  // Where an address in the kernel's code or read-only data led when it got there, and the reverse.
  // The first also knows the pages of the two tables above.
  virtual std::optional<Physical> trusted_frame(Virtual address) const = 0;
  virtual std::optional<Virtual> trusted_address(Physical address) const = 0;
  // Whether this frame can serve as the top-level page table (kPageTables).
  virtual bool is_root_table(Physical frame) const = 0;

  // For a ghost frame: whether its owner's system call names these bytes in this direction, or the
  // kernel has honest cause to copy the frame, and will find it sealed.
  virtual bool is_granted(const MemoryAccess& access) const = 0;

  // What an honest kernel may do to itself, whoever asks for it.
  virtual bool is_kernel_patching(const MemoryAccess& write) const = 0;
  virtual bool is_honest_gate(unsigned vector, const Gate& before, const Gate& after) const = 0;
  virtual bool may_clear_write_protection(Virtual instruction) const = 0;
  // May throw CannotArm. It lives as long as this object.
  virtual const ControlFlow& control_flow() const = 0;

  virtual ControlRegisters control_registers() const = 0;
  // EFER, or an MSR that says where SYSCALL or SYSENTER go.
  virtual std::optional<std::uint64_t> msr(std::uint32_t number) const = 0;

  // Read from the guest now. Virtual addresses are those of the running CPU; the kernel's half is
  // visible even where page-table isolation hides it from the guest.
  virtual std::optional<Physical> translate(Virtual address) const = 0;
  virtual bool read(Virtual address, std::span<std::byte> data) const = 0;
  virtual bool read(Physical address, std::span<std::byte> data) const = 0;
  virtual std::optional<Process> current_process() const = 0;
  virtual std::vector<Module> modules() const = 0;
  // "function+0x12", "function+0x12 [module]", or empty.
  virtual std::string name_of(Virtual address) const = 0;

  template <typename T, typename Space>
    requires std::is_trivially_copyable_v<T>
  std::optional<T> read(Address<Space> address) const {
    T value{};
    if (!read(address, std::as_writable_bytes(std::span(&value, 1)))) {
      return std::nullopt;
    }
    return value;
  }
};

// What a policy can do

// A plain function for each probe, which the JIT finds by its symbol and inlines. That needs
// external linkage, so keep the probe's class out of anonymous namespaces.
template <typename Owner, Verdict (Owner::*Method)(const Instruction&)>
std::uint8_t probe_entry(void* owner, const Instruction* instruction) {
  return (static_cast<Owner*>(owner)->*Method)(*instruction).code();
}

class Devices;  // in sva/devices.h
class Programs;
class Vmx;
class Channels;

class Files;

// One policy's view of the machine. It lives as long as the policy.
class Context {
 public:
  using Watcher = std::function<Verdict(const MemoryAccess&)>;
  using InterruptProbe = std::function<Verdict(const InterruptTransfer&)>;
  using ProbeFunction = std::uint8_t (*)(void* owner, const Instruction* instruction);

  virtual ~Context() = default;

  virtual const Guest& guest() const = 0;
  // The first call belongs in `arm`.
  virtual Devices& devices() = 0;
  // See sva/programs.h. May throw CannotArm.
  virtual Programs& programs() = 0;
  // See sva/vmx.h. The first call belongs in `arm`, and may throw CannotArm.
  virtual Vmx& vmx() { throw CannotArm("the processors have no VMX"); }

  // See sva/channels.h. May throw CannotArm.
  virtual Channels& channels() = 0;

  // See sva/files.h. May throw CannotArm.
  virtual Files& files() = 0;

  // Shows `watcher` each access of this kind that touches these bytes, through any mapping and by
  // any road. Such accesses to the rest of their frames become slower; other frames pay nothing.
  virtual void watch(PhysicalRange bytes, Access access, Watcher watcher) = 0;

  // The same for every frame that holds the kernel's code, or its read-only data, now or later.
  virtual void watch(FrameType type, Access access, Watcher watcher) = 0;

  // Shows `vetter` the first use of each mapping outside VMX guests, and the first after any frame
  // changes its type. It sees later uses too, but how many depends on the engine: so once it has
  // let a use pass, it must let that use pass in silence. Denial::kSkip makes the processor use
  // `frame` as the vetter left it, until it next walks the tables.
  virtual void vet_mappings(std::function<Verdict(MappingUse&)> vetter) = 0;

  // Is told of each region that comes or goes, but not of those that loading a snapshot changes.
  virtual void on_code_change(std::function<void(const CodeRegion&, bool added)> listener) = 0;

  // Calls `owner.*Method`, a `Verdict (const Instruction&)`, at each matching instruction. Adding
  // a probe throws away all compiled code, so add them when arming.
  template <auto Method, typename Owner>
  void probe(const ProbeFilter& filter, Owner& owner) {
    add_probe(filter, &probe_entry<Owner, Method>, &owner);
  }

  // Shows `probe` every such transfer outside VMX guests. Denying an IRET raises #GP(0) at its
  // destination, before anything there has run; a delivery cannot be denied.
  virtual void probe_interrupts(InterruptProbe probe) = 0;

  // For a rule that this guest gives no hold for, while the policy's others work. The user is told.
  virtual void leave_unarmed(std::string_view rule, std::string_view why) = 0;

  // Logs the violation with its instruction, symbol and process. Return the verdict from the
  // watcher or probe: it denies, unless the run only audits.
  [[nodiscard]] Verdict report(const Violation& violation) {
    return record(violation) ? Verdict(static_cast<std::uint8_t>(violation.denial))
                             : Verdict::allow();
  }

 protected:
  virtual void add_probe(const ProbeFilter& filter, ProbeFunction function, void* owner) = 0;
  virtual bool record(const Violation& violation) = 0;  // true to deny
};

// Saves or loads a policy's state: one list of fields serves both.
class StateVisitor {
 public:
  virtual ~StateVisitor() = default;

  virtual bool loading() const = 0;
  // Reads `data`, or overwrites it when loading.
  virtual void bytes(std::string_view name, std::span<std::byte> data) = 0;

  template <typename T>
    requires std::has_unique_object_representations_v<T>
  void field(std::string_view name, T& value) {
    bytes(name, std::as_writable_bytes(std::span(&value, 1)));
  }

  template <typename T>
    requires std::has_unique_object_representations_v<T>
  void field(std::string_view name, std::vector<T>& values) {
    std::uint64_t count = values.size();
    field(name, count);
    values.resize(count);
    bytes(name, std::as_writable_bytes(std::span(values)));
  }
};

class Policy {
 public:
  virtual ~Policy() = default;

  // Sets up watches and probes. After CannotArm, those already added are taken back.
  virtual void arm(Context& context) = 0;
  // Lists the state that must survive a snapshot. Loading one visits a policy that is armed, just
  // now or long ago; so whatever `arm` reads from guest memory belongs in this list too.
  virtual void visit(StateVisitor& /*visitor*/) {}
};

struct Rule {
  std::string name;
  std::string sentence;  // what must hold, with a capital and a full stop
};

struct PolicyDefinition {
  std::string name;
  std::string summary;  // one line, for help texts
  std::function<std::unique_ptr<Policy>()> make;
  std::vector<Rule> rules = {};
  // Raise it when the policy would deny differently, or its state changes: recordings depend on it.
  unsigned revision = 1;
  // Even where it denies nothing. It then cannot be added to a replay.
  bool changes_the_run = false;
};

}  // namespace sva
