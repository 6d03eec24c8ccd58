// Part of sva/policy.h: what a policy can know of the guest.
#pragma once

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
#include <vector>

#include "sva/events.h"

namespace sva {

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
  virtual std::optional<std::uint64_t> field_size(std::string_view structure,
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
  // Up to its NUL, or `most` bytes.
  virtual std::optional<std::string> read_text(Virtual address, std::size_t most = 256) const = 0;
  virtual std::optional<Process> current_process() const = 0;
  // Linux's `task_struct` or FreeBSD's `thread`.
  virtual std::optional<Virtual> current_thread() const = 0;
  virtual std::vector<Module> modules() const = 0;
  // "function+0x12", "function+0x12 [module]", or empty.
  virtual std::string name_of(Virtual address) const = 0;

  // A symbol that the policy cannot do without.
  Virtual need(std::string_view name) const {
    if (const std::optional<Virtual> address = symbol(name)) return *address;
    throw CannotArm("the kernel has no symbol " + std::string(name));
  }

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

// A field of one of the kernel's structures, such as Field(guest, "task_struct", "cred").
class Field {
 public:
  Field() = default;
  // Throws CannotArm if the kernel has none, or it is a bit-field.
  Field(const Guest& guest, std::string_view structure, std::string_view path) : guest_(&guest) {
    const std::optional<std::uint64_t> offset = guest.field_offset(structure, path);
    if (!offset) {
      throw CannotArm("the kernel's types have no field " + std::string(path) + " in " +
                      std::string(structure) + "; is either misspelt, or is --symbols needed?");
    }
    offset_ = *offset;
    size_ = guest.field_size(structure, path).value_or(0);
  }

  VirtualRange in(Virtual object) const { return {object + offset_, size_}; }

  // Nothing if it is not mapped, or has more than eight bytes.
  std::optional<std::uint64_t> number(Virtual object) const {
    std::uint64_t value = 0;
    const auto bytes = std::as_writable_bytes(std::span(&value, 1));
    const bool is_read = guest_ != nullptr && size_ <= bytes.size() &&
                         guest_->read(object + offset_, bytes.first(size_));
    return is_read ? std::optional(value) : std::nullopt;
  }

  // Null if it is not mapped.
  Virtual pointer(Virtual object) const { return Virtual(number(object).value_or(0)); }

 private:
  const Guest* guest_ = nullptr;
  std::uint64_t offset_ = 0;
  std::uint64_t size_ = 0;
};

}  // namespace sva
