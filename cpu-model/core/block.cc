#include "cpu-model/core/block.h"

#include <sys/mman.h>

#include <type_traits>
#include <utility>

namespace cpu {
namespace {

// Huge pages, because the host's faults and TLB misses would cost more than decoding does. Memory
// that a block gives back waits for another of its size, or until there are no blocks.
class BlockMemory {
 public:
  void* take(std::size_t instructions) {
    const std::size_t size = lines_for(instructions) * alignof(Block);
    in_use_ += size;
    if (void*& first = free_list(instructions); first != nullptr) {
      return std::exchange(first, *static_cast<void**>(first));
    }
    if (rest_.size() < size) {
      rest_ = chunks_.emplace_back(std::make_unique_for_overwrite<Chunk>())->bytes;
      madvise(rest_.data(), kChunk, MADV_HUGEPAGE);
    }
    return std::exchange(rest_, rest_.subspan(size)).data();
  }

  void give_back(void* memory, std::size_t instructions) {
    *static_cast<void**>(memory) = std::exchange(free_list(instructions), memory);
    in_use_ -= lines_for(instructions) * alignof(Block);
    if (in_use_ == 0) *this = {};
  }

  Block::Memory measure() const { return {in_use_, chunks_.size() * kChunk}; }

 private:
  static constexpr std::size_t kChunk = 2U << 20;
  struct alignas(kChunk) Chunk {
    std::array<std::byte, kChunk> bytes;
  };

  static std::size_t lines_for(std::size_t instructions) {
    return (sizeof(Block) + (instructions * sizeof(Instruction)) + alignof(Block) - 1) /
           alignof(Block);
  }
  void*& free_list(std::size_t instructions) { return free_.at(lines_for(instructions)); }

  std::vector<std::unique_ptr<Chunk>> chunks_;
  std::size_t in_use_ = 0;
  std::span<std::byte> rest_;
  std::array<void*, 128> free_ = {};
};

BlockMemory block_memory;

}  // namespace

Block::Memory Block::memory() {
  return block_memory.measure();
}

std::unique_ptr<Block> Block::make(std::span<const Instruction> instructions) {
  static_assert(std::is_trivially_destructible_v<Instruction>);
  std::unique_ptr<Block> block(::new (block_memory.take(instructions.size())) Block);
  auto* first = reinterpret_cast<Instruction*>(block.get() + 1);
  block->instructions = {first,
                         std::uninitialized_copy(instructions.begin(), instructions.end(), first)};
  return block;
}

// NOLINTNEXTLINE(misc-new-delete-overloads,cert-dcl54-cpp)
void Block::operator delete(Block* block, std::destroying_delete_t /*unused*/) {
  const std::size_t instructions = block->instructions.size();
  block->~Block();
  block_memory.give_back(block, instructions);
}

}  // namespace cpu
