// Everything outside the processors, as they see it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "cpu-model/address.h"

namespace cpu {

using CpuIndex = unsigned;

enum class Access : std::uint8_t { kRead, kWrite, kFetch };

// Who asks for physical memory, and by which road.
struct Requester {
  enum class Kind : std::uint8_t {
    kInstruction,   // operands, stacks and descriptor tables: all that has a virtual address
    kPageWalk,      // page-table and EPT entries, with their accessed and dirty bits
    kCpuStructure,  // VMX structures and SMRAM
    kDevice,
  };
  Kind kind = Kind::kInstruction;
  unsigned index = 0;  // of the CPU, or of the device
  std::optional<Virtual> address = std::nullopt;
};

class Bus {
 public:
  virtual ~Bus() = default;

  // The host memory behind a whole frame, if accesses of this kind may skip `read` and `write`:
  // null for devices, for watched frames, and for writes to ROM. Granting a write marks the frame
  // dirty. A grant lasts until Processors::revoke_direct_access. Code is decoded only from frames
  // granted for kFetch, and then kept until Processors::memory_changed.
  virtual std::byte* direct(Physical frame, Access access) = 0;

  // The same for a use that a mapping probe has called owned, which some watches let pass.
  virtual std::byte* direct_for_owner(Physical frame, Access access) {
    return direct(frame, access);
  }
  // The host memory behind these bytes of a watched frame, for one access to be made at once, if
  // `read` or `write` would do nothing but copy them. Otherwise null.
  virtual std::byte* lend(const Requester& /*who*/, Physical /*address*/, std::size_t /*size*/,
                          Access /*access*/) {
    return nullptr;
  }

  // The host memory behind RAM, from this address to the end of it all, or nothing if the address
  // is not in RAM. The cache model knows lines by it, and never reads it.
  virtual std::span<const std::byte> ram_from(Physical /*address*/) const { return {}; }

  // These never cross a page. Whoever changes RAM, by any road but a direct grant, must tell
  // Processors::memory_changed.
  virtual void read(const Requester& who, Physical address, std::span<std::byte> data) = 0;
  virtual void write(const Requester& who, Physical address, std::span<const std::byte> data) = 0;

  // `size` is 1, 2 or 4 bytes.
  virtual std::uint32_t read_port(std::uint16_t port, unsigned size) = 0;
  virtual void write_port(std::uint16_t port, unsigned size, std::uint32_t value) = 0;

  // The 8259's interrupt-acknowledge cycle; gives the vector.
  virtual std::uint8_t acknowledge_interrupt() = 0;
  // A local APIC finished a level-triggered interrupt.
  virtual void end_of_interrupt(std::uint8_t vector) = 0;

  // For RDRAND and RDSEED. Must follow from the run's seed.
  virtual std::uint8_t random_byte() = 0;

  // After either, Processors::run returns without another step, and the run is over.
  virtual void triple_fault(CpuIndex cpu) = 0;
  virtual void unsupported(CpuIndex cpu, std::string_view what_the_guest_did) = 0;
};

}  // namespace cpu
