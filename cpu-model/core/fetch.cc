#include "cpu-model/core/fetch.h"

#include <algorithm>
#include <array>
#include <limits>
#include <memory>
#include <span>
#include <utility>

#include "cpu-model/core/core.h"
#include "cpu-model/core/mmu.h"

// Faults leave these functions by longjmp, so none is raised while a destructor is pending.

namespace cpu {
namespace {

constexpr std::size_t kLongestInstruction = 15;
constexpr std::size_t kMostInstructionsInBlock = 64;

// Whether the code segment holds `size` bytes from RIP.
bool within_segment(Cpu& cpu, std::uint64_t size) {
  const std::uint64_t last = cpu.rip() + size - 1;
  return cpu.mode.is_64_bit() ? cpu.IsCanonical(last)
                              : last <= cpu.sregs[BX_SEG_REG_CS].cache.u.segment.limit_scaled;
}

// The physical address of the byte `offset` past RIP.
Physical locate(Cpu& cpu, std::uint64_t offset) {
  if (!within_segment(cpu, offset + 1)) cpu.exception(BX_GP_EXCEPTION, 0);
  const Virtual address(cpu.get_laddr(BX_SEG_REG_CS, cpu.rip() + offset));
  if (cpu.fast_view->allows(Access::kFetch, address, 1)) return cpu.fast_view->code_at(address);
  return cpu.mmu().translate(address, cpu.mode.user(), BX_EXECUTE);
}

std::span<const std::byte> rest_of_page(Cpu& cpu, Physical address) {
  // Where there is no memory, the bus reads all ones, which is an invalid instruction.
  static const std::vector<std::byte> open_bus(kPageSize, std::byte{0xff});
  const std::byte* page = cpu.core.bus().direct(address.page(), Access::kFetch);
  return std::span(page != nullptr ? page : open_bus.data(), kPageSize)
      .subspan(address.page_offset());
}

Block& decode_block(Cpu& cpu, Physical address) {
  const std::span<const std::byte> bytes = rest_of_page(cpu, address);
  Instruction instruction;
  std::optional<Physical> second_frame;
  std::array<std::byte, kLongestInstruction> joined{};
  if (!decode(cpu, bytes, instruction)) {
    if (bytes.size() >= kLongestInstruction) cpu.exception(BX_GP_EXCEPTION, 0);
    second_frame = locate(cpu, bytes.size());
    std::ranges::copy(rest_of_page(cpu, *second_frame).first(joined.size() - bytes.size()),
                      std::ranges::copy(bytes, joined.begin()).out);
    if (!decode(cpu, joined, instruction)) cpu.exception(BX_GP_EXCEPTION, 0);
  }

  static std::vector<Instruction> decoded;  // kept for its capacity
  decoded.clear();
  unsigned size = 0;
  do {
    instruction.probes = cpu.core.probes().match(instruction.instruction_class(),
                                                 second_frame ? joined : bytes.subspan(size),
                                                 address + size, cpu.mode);
    decoded.push_back(instruction);
    size += instruction.size();
  } while (instruction.flow() == Flow::kNext && size < bytes.size() &&
           decoded.size() < kMostInstructionsInBlock &&
           decode(cpu, bytes.subspan(size), instruction));

  auto block = Block::make(decoded);
  const Flow flow = decoded.back().flow();
  block->size = size;
  block->ends_indirectly = flow >= Flow::kIndirectJump && flow <= Flow::kReturn;
  block->key = cpu.mode.key(address);
  block->address = address;
  block->second_frame = second_frame;
  block->compile_at =
      cpu.mode.is_64_bit() ? cpu.core.hot_threshold() : std::numeric_limits<std::uint64_t>::max();
  if (CodeCache::is_full()) cpu.core.stop_by(cpu.core.position() + 1);
  return cpu.core.code().add(std::move(block));
}

void check_breakpoints(Cpu& cpu) {
  if (cpu.dr7.get_bp_enabled() == 0) return;
  cpu.end_block();  // every instruction has to come past here
  if (cpu.interrupts_inhibited(BX_INHIBIT_DEBUG)) return;
  const Bit32u matches = cpu.code_breakpoint_match(cpu.linear_rip().value());
  if ((matches & BX_DEBUG_TRAP_HIT) != 0) {
    cpu.debug_trap |= matches;
    cpu.exception(BX_DB_EXCEPTION, 0);
  }
}

void check_virtual_interrupts(Cpu& cpu) {
  const bool virtualised = cpu.cr4.get_PVI() || (cpu.v8086_mode() && cpu.cr4.get_VME());
  if (virtualised && cpu.mode.user() && cpu.get_VIP() != 0 && cpu.get_VIF() != 0) {
    cpu.exception(BX_GP_EXCEPTION, 0);
  }
}

}  // namespace

Block& fetch_slowly(Cpu& cpu) {
  if (!cpu.mode.is_64_bit()) {
    cpu.rip() = static_cast<std::uint32_t>(cpu.rip());
    check_virtual_interrupts(cpu);
  }
  check_breakpoints(cpu);
  cpu.clear_RF();

  CodeCache& code = cpu.core.code();
  const Physical address = locate(cpu, 0);
  Block* block = code.find(cpu.mode.key(address));
  if (block != nullptr && block->second_frame) {
    const Physical second_frame = locate(cpu, kPageSize - address.page_offset());
    // The page walk may have written to the code.
    block = code.find(cpu.mode.key(address));
    if (block != nullptr && block->second_frame != second_frame) {
      code.retire(*std::exchange(block, nullptr));
    }
  }
  if (block == nullptr) block = &decode_block(cpu, address);

  if (!within_segment(cpu, block->size)) {
    if (!within_segment(cpu, block->instructions[0].size())) cpu.exception(BX_GP_EXCEPTION, 0);
    cpu.end_block();
  }
  return *block;
}

}  // namespace cpu
