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

// Bytes of the program that a call names.
struct Buffer {
  enum class Direction : std::uint64_t { kToKernel = 1, kFromKernel = 2, kBoth = 3 };

  VirtualRange bytes;
  Direction direction = Direction::kToKernel;
  std::uint64_t largest_value = kUnbounded;  // of a word in which the kernel returns a length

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
    kInherit,       // `range` gains the flag in `flags`, or loses it if `value` is 0
    kSpawn,         // `address` is the new stack or 0, `value` the FS base, `range` an exit word
    kHandler,       // of signal `value` is `address`, and returns to `range.first`
    kSignalStack,   // `range`
    kSignalReturn,  // from the frame at `address`; `range` is what the handler may have changed
    kFsBase,        // `address`
    kGsBase,        // `address`
    kExitWord,      // `range` is cleared when the thread ends
    kRobustList,    // `address`
    kRandom,        // fills its buffers with random bytes
    kOpenRandom,    // gives a descriptor that does so when it is read
    kRead,          // from descriptor `value`, at offset `address` or else kNoOffset
    kDuplicate,     // descriptor `value`
    kClose,         // the descriptors from `value` to `address`
    kContinue,      // goes on with the call that the kernel has just broken off
  };
  enum Flag : std::uint32_t {
    kFixed = 1U << 0,
    kReplaces = 1U << 1,  // what is mapped there
    kShared = 1U << 2,    // for kSpawn, the address space
    kAnonymous = 1U << 3,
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
  };
  static constexpr Virtual kNoOffset{~std::uint64_t{0}};

  Kind kind = Kind::kNone;
  std::uint32_t flags = 0;
  VirtualRange range = {};
  Virtual address = {};
  std::uint64_t value = 0;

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

// Where a signal's frame has the interrupted registers: by Register, and then these two.
inline constexpr std::size_t kFrameRip = 16;
inline constexpr std::size_t kFrameFlags = 17;
using FramePlaces = std::array<Virtual, 18>;

// The kernel is starting a signal handler.
struct SignalEntry {
  std::uint64_t number = 0;
  GeneralRegisters arguments = {};  // with zeros for the rest
  Virtual frame;  // at the stack pointer, and begins with the handler's return address
  std::uint64_t frame_size = 0;
  Virtual mask = {};  // the word that kSignalReturn opens
  FramePlaces saved = {};
};

// How one operating system and its programs talk to each other.
class CallConventions {
 public:
  using Reader = std::function<bool(Virtual, std::span<std::byte>)>;
  enum class Error : std::uint8_t { kInterrupted, kInputOutput, kNoMemory };

  virtual ~CallConventions() = default;

  virtual SystemCall decode(const GeneralRegisters& registers, const Reader& read) const = 0;
  // "read", or "ioctl 0x5401" where an argument chooses what is done.
  virtual std::string name_of(const GeneralRegisters& registers) const = 0;
  // A call that changes nothing, to be made in place of another.
  virtual GeneralRegisters idle_call() const = 0;
  // The number of the call with the effect kContinue.
  virtual std::uint64_t continuation() const = 0;
  virtual bool is_error(std::uint64_t result) const = 0;
  virtual std::uint64_t result_for(Error error) const = 0;

  virtual std::optional<SignalEntry> signal_entry(const GeneralRegisters& registers) const = 0;
  // What the kernel reads and writes of a robust list, when its thread ends.
  virtual std::vector<Buffer> robust_buffers(Virtual head, const Reader& read) const = 0;
};

}  // namespace sva
