// What a program's system call asks of the kernel, the same for every operating system.
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "sva/policy.h"

namespace sva {

using GeneralRegisters = std::array<std::uint64_t, 16>;  // by Register

inline constexpr std::uint64_t kUnbounded = ~std::uint64_t{0};
inline constexpr VirtualRange kUserHalf = {.first = {}, .size = std::uint64_t{1} << 47};

// Bytes of the program that a call names.
struct Buffer {
  enum class Direction : std::uint64_t { kToKernel = 1, kFromKernel = 2, kBoth = 3 };

  VirtualRange bytes;
  Direction direction = Direction::kToKernel;
  // Of a word in which the kernel returns a length, or which it writes back as it was.
  std::uint64_t largest_value = kUnbounded;
  std::uint64_t least_value = 0;
  std::uint64_t takes_handlers = 0;  // besides those values, any that the program has registered

  constexpr bool is_bounded() const { return largest_value != kUnbounded || least_value != 0; }
  constexpr bool opens(Access access) const {
    return direction != (access == Access::kRead ? Direction::kFromKernel : Direction::kToKernel);
  }
};

// What a call does to the program itself. Each kind says which fields it uses.
struct CallEffect {
  enum class Kind : std::uint32_t {
    kNone,
    kOutlives,      // the kernel would use the program's memory after the call; `value` is an error
    kMap,           // `range` as asked for, and `value` is the offset in the file
    kUnmap,         // `range`
    kDiscard,       // `range` goes back to zeros, or to its file
    kRemap,         // `range` is to take `value` bytes, at `address` if kFixed
    kBreak,         // the heap is to end at `address`
    kInherit,       // of the flags in `flags`, `range` is left with those in `value`
    kSpawn,         // `address` is the new stack or 0, `value` the FS base, `range` an exit word
    kHandler,       // of signal `value` is `address`, and returns to `range.first`
    kSignalStack,   // `range`
    kSignalReturn,  // from the frame at `address`; `range` is its mask
    kSaveContext,   // in `range`; then comes call `value`, if any, with `argument`
    kLoadContext,   // from `range`
    kFsBase,        // `address`
    kGsBase,        // `address`
    kExitWord,      // `range` is set to `value` when the thread ends
    kLend,          // `range` stays open to the kernel, as loan number `value`
    kRobustLists,   // at `address`, `range.first` and `value`
    kRandom,        // fills its buffers with random bytes
    kRandomValue,   // fills `range` with them, and returns 0
    kOpenRandom,    // gives a descriptor that does so when it is read
    kRead,          // from descriptor `value`, at offset `address` or else kNoOffset
    kDuplicate,     // descriptor `value`
    kClose,         // the descriptors from `value` to `address`
    kContinue,      // goes on with the call that the kernel has just broken off
  };
  enum Flag : std::uint32_t {
    kFixed = 1U << 0,
    kReplaces = 1U << 1,   // what is mapped there
    kShared = 1U << 2,     // for kSpawn, the address space
    kAnonymous = 1U << 3,  // for kInherit, only such memory is wiped
    kExecutable = 1U << 4,
    kMayMove = 1U << 5,
    kKeepsOld = 1U << 6,
    kWipedOnFork = 1U << 7,
    kLeftOnFork = 1U << 8,
    kSetsFsBase = 1U << 9,
    kSharesFiles = 1U << 10,
    kOnSignalStack = 1U << 11,
    kLendsStack = 1U << 12,   // the parent waits until the child has left its program
    kOnlyAtStart = 1U << 13,  // a program that began with this call allowed cannot do without it
    kNeverFails = 1U << 14,   // a kBreak that the kernel refuses by returning the old end
    kCallsFunction = 1U << 15,
    kKeepsLoans = 1U << 16,  // the child has its parent's loans, robust lists and signal stack
  };
  static constexpr Virtual kNoOffset{~std::uint64_t{0}};
  static constexpr std::size_t kMostLoans = 2;

  Kind kind = Kind::kNone;
  std::uint32_t flags = 0;
  VirtualRange range = {};
  Virtual address = {};
  std::uint64_t value = 0;
  // With kCallsFunction, a kSpawn's thread does that, and does not return from the call.
  Virtual function = {};
  std::uint64_t argument = 0;

  constexpr bool has(Flag flag) const { return (flags & flag) != 0; }
};

struct SystemCall {
  // What the kernel needs to see, with zeros for the rest.
  GeneralRegisters shown = {};
  std::vector<Buffer> buffers = {};
  std::vector<Buffer> childs_buffers = {};  // of a kSpawn
  CallEffect effect = {};
  std::uint64_t largest_result = kUnbounded;  // that its buffers have room for
  bool is_known = true;
  // False if memory that describes it could not be read. Decode it again once the kernel has.
  bool is_complete = true;
};

struct CallResult {
  std::uint64_t value = 0;
  bool is_error = false;
  std::optional<bool> is_child = std::nullopt;  // of a call that returns twice
};

// Where a signal's frame, or a saved context, has the registers: by Register, and then these two.
inline constexpr std::size_t kFrameRip = 16;
inline constexpr std::size_t kFrameFlags = 17;
using FramePlaces = std::array<Virtual, 18>;

struct ContextPlaces {
  // What the mark holds in a context that a kSaveContext made. In a signal's frame it holds 0.
  static constexpr std::uint64_t kSaved = 1;

  FramePlaces registers = {};
  Virtual mark = {};  // a spare word; nowhere if no call saves contexts
  // The word by which the C library tells a good context, and its value in one.
  Virtual length = {};
  std::uint64_t good_length = 0;
};

// The kernel is starting a signal handler.
struct SignalEntry {
  std::uint64_t number = 0;
  GeneralRegisters arguments = {};  // with zeros for the rest
  // At the stack pointer. It begins with the handler's return address, or with the handler's own
  // if there is a trampoline.
  Virtual frame;
  std::uint64_t frame_size = 0;
  VirtualRange mask = {};  // the whole words that kSignalReturn opens
  ContextPlaces saved = {};
};

struct AuxiliaryValue {
  std::uint64_t type = 0;
  std::uint64_t value = 0;
};

// Zero if there is none.
constexpr std::uint64_t value_of(std::span<const AuxiliaryValue> vector, std::uint64_t type) {
  for (const AuxiliaryValue& entry : vector) {
    if (entry.type == type) return entry.value;
  }
  return 0;
}

// What a program is given at its first instruction.
struct ProgramStart {
  GeneralRegisters registers = {};                 // with zeros for those that mean nothing
  Virtual path = {};                               // that it was started by
  VirtualRange random = {};                        // for stack canaries
  std::vector<std::uint64_t> withheld_types = {};  // of auxiliary values that it must do without
  // What `ps` reads, or nothing where Programs::argument_bytes tells.
  VirtualRange arguments = {};
};

// How one operating system and its programs talk to each other.
class CallConventions {
 public:
  using Reader = std::function<bool(Virtual, std::span<std::byte>)>;
  using RegisterSet = std::uint32_t;  // a bit for each Register
  enum class Error : std::uint8_t { kInterrupted, kInputOutput, kNoMemory };

  virtual ~CallConventions() = default;

  // Where a new program's stack has the count of its arguments.
  virtual Virtual argument_count_at(const GeneralRegisters& registers) const = 0;
  virtual ProgramStart start(const GeneralRegisters& registers,
                             std::span<const AuxiliaryValue> auxiliary) const = 0;

  // `call` must be as new. Its lists may have room left from another, which saves allocating.
  virtual void decode_into(SystemCall& call, const GeneralRegisters& registers,
                           const Reader& read) const = 0;
  SystemCall decode(const GeneralRegisters& registers, const Reader& read) const {
    SystemCall call;
    decode_into(call, registers, read);
    return call;
  }
  // "read", or "ioctl 0x5401" where an argument chooses what is done.
  virtual std::string name_of(const GeneralRegisters& registers) const = 0;
  // A call that changes nothing, to be made in place of another.
  virtual GeneralRegisters idle_call() const = 0;
  // The number of the call with the effect kContinue.
  virtual std::optional<std::uint64_t> continuation() const = 0;

  // Those in which the kernel may leave anything after a call.
  virtual RegisterSet scratch_registers() const = 0;
  virtual CallResult result_in(const GeneralRegisters& registers, std::uint64_t flags) const = 0;
  virtual CallResult result_for(Error error) const = 0;
  // To the registers that the call was made with.
  virtual void give(const CallResult& result, GeneralRegisters& registers,
                    std::uint64_t& flags) const = 0;

  virtual std::optional<SignalEntry> signal_entry(const GeneralRegisters& registers) const = 0;
  // The kernel's code that calls a handler and then returns from it. Empty if the kernel goes
  // straight to the handler.
  virtual std::span<const std::byte> trampoline() const = 0;
  virtual ContextPlaces places_in(Virtual context) const = 0;
  // What the kernel reads and writes of a robust list, when its thread ends.
  virtual std::vector<Buffer> robust_buffers(Virtual head, const Reader& read) const = 0;
};

}  // namespace sva
