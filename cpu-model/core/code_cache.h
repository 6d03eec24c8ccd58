// The decoded blocks, and which bytes of memory each came from. It is no part of the machine's
// state: a write to code takes effect at the very next instruction, whatever is cached.
#pragma once

#include <bitset>
#include <cstdint>
#include <functional>
#include <memory>
#include <unordered_map>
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
  };

  explicit CodeCache(Events events);

  // May miss a block that `find` has.
  [[gnu::always_inline]] Block* find_recent(std::uint64_t key) const {
    Block* block = recent_[slot_of(key)];
    return block->key == key ? block : nullptr;
  }
  Block* find(std::uint64_t key);
  Block& add(std::unique_ptr<Block> block);

  bool holds_code(Physical frame) const { return pages_.contains(frame.page_number()); }
  void memory_changed(Physical address, std::size_t size);
  void retire(Block& block);
  void clear();
  // Only the blocks with an instruction that the filter may match, so that compiled code stays.
  void clear_for(const ProbeFilter& filter);
  bool has_much_garbage() const { return retired_.size() > kMuchGarbage; }
  // Only while no block is running. Also keeps the cache within its bounds.
  void collect_garbage();

 private:
  static constexpr std::size_t kMuchGarbage = 4096;
  static constexpr std::size_t kRecent = 1U << 16;

  struct Page {
    // Set for every byte of a block, and perhaps for those of retired ones.
    std::bitset<kPageSize> code;
    std::vector<Block*> blocks;
    unsigned writes = 0;
    std::uint64_t runs_when_last_asked = 0;
  };

  static std::size_t slot_of(std::uint64_t key) { return (key ^ (key >> 14)) % kRecent; }
  void cover(Block& block, Physical start, std::size_t size);
  void uncover(Block& block, Physical frame);
  static bool fallen_out_of_use(Page& page);

  Events events_;
  Block none_;
  std::vector<Block*> recent_;
  std::unordered_map<std::uint64_t, std::unique_ptr<Block>> blocks_;
  std::unordered_map<std::uint64_t, Page> pages_;
  std::vector<std::unique_ptr<Block>> retired_;
  std::size_t instructions_ = 0;
};

}  // namespace cpu
