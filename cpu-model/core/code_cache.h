// The decoded blocks, and which bytes of memory each came from. It is no part of the machine's
// state: a write to code takes effect at the very next instruction, whatever is cached.
#pragma once

#include <llvm/ADT/DenseMap.h>

#include <bitset>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "cpu-model/address.h"
#include "cpu-model/core/block.h"

namespace cpu {

class CodeCache {
 public:
  struct Events {
    // From now on every write to the frame must reach `memory_changed`.
    std::function<void(Physical frame)> first_code_in;
    // The block may still be running; it is freed by `collect_garbage`.
    std::function<void(Block& block)> retired;
    // Stitched code counts no runs. This block is to be interpreted for a while, so that it does.
    std::function<void(Block& block)> doubted;
  };

  explicit CodeCache(Events events);

  [[gnu::always_inline]] Block* find(std::uint64_t key) const {
    const auto found = blocks_.find(key);
    return found != blocks_.end() ? found->second.get() : nullptr;
  }
  Block& add(std::unique_ptr<Block> block);

  bool holds_code(Physical frame) const { return pages_.contains(frame.page_number()); }
  void memory_changed(Physical address, std::size_t size);
  void retire(Block& block);
  void clear();
  // These take only the blocks that a probe may be in, as each leaves a detour in stitched code.
  void clear_for(const ProbeFilter& filter, const ProbeSet& probes);
  void clear_probed_addresses(Physical frame, const ProbeSet& probes);
  bool has_much_garbage() const { return retired_.size() > kMuchGarbage; }
  static bool is_full();
  // Only while no block is running. Also keeps the cache within its bounds.
  void collect_garbage();

 private:
  static constexpr std::size_t kMuchGarbage = 4096;

  // The blocks of a page get neighbouring slots, which share the host's cache lines.
  struct NearbyKeys : llvm::DenseMapInfo<std::uint64_t> {
    static unsigned getHashValue(std::uint64_t key) {  // NOLINT(readability-identifier-naming)
      return ((key >> kPageShift) * 0x9e3779b97f4a7c15U >> 32) + (key % kPageSize / 4);
    }
  };

  struct Page {
    // Set for every byte of a block, and perhaps for those of retired ones.
    std::bitset<kPageSize> code;
    std::vector<Block*> blocks;
    unsigned writes = 0;  // since it was last asked whether it is in use
    unsigned doubts = 0;
    std::uint64_t runs_when_last_asked = 0;
  };

  void cover(Block& block, Physical start, std::size_t size);
  void uncover(Block& block, Physical frame);
  bool fallen_out_of_use(Page& page) const;
  void drop_uncompiled();

  Events events_;
  llvm::DenseMap<std::uint64_t, std::unique_ptr<Block>, NearbyKeys> blocks_;
  llvm::DenseMap<std::uint64_t, std::unique_ptr<Page>> pages_;
  std::vector<std::unique_ptr<Block>> retired_;
};

}  // namespace cpu
