#include "cpu-model/core/code_cache.h"

#include <algorithm>
#include <utility>

namespace cpu {
namespace {

constexpr std::size_t kMostInUse = 88U << 20;  // bytes, for about a million instructions
constexpr std::size_t kMostHeld = 104U << 20;
constexpr unsigned kWritesBetweenAsking = 32;
constexpr unsigned kMostDoublings = 20;

std::size_t size_in_first_frame(const Block& block) {
  return std::min<std::size_t>(block.size, kPageSize - block.address.page_offset());
}

bool overlaps(const Block& block, Physical address, std::size_t size) {
  const auto meets = [&](Physical start, std::size_t length) {
    return start < address + size && address < start + length;
  };
  const std::size_t first = size_in_first_frame(block);
  return meets(block.address, first) ||
         (block.second_frame && meets(*block.second_frame, block.size - first));
}

}  // namespace

CodeCache::CodeCache(Events events) : events_(std::move(events)) {}

Block& CodeCache::add(std::unique_ptr<Block> block) {
  Block& added = *(blocks_[block->key] = std::move(block));
  const std::size_t first = size_in_first_frame(added);
  cover(added, added.address, first);
  if (added.second_frame) cover(added, *added.second_frame, added.size - first);
  return added;
}

void CodeCache::cover(Block& block, Physical start, std::size_t size) {
  const auto [found, is_new] = pages_.try_emplace(start.page_number());
  if (is_new) found->second = std::make_unique<Page>();
  Page& page = *found->second;
  if (is_new) events_.first_code_in(start.page());
  // Both halves of a straddling instruction may be in one frame.
  if (page.blocks.empty() || page.blocks.back() != &block) page.blocks.push_back(&block);
  for (std::size_t n = 0; n < size; ++n) page.code.set(start.page_offset() + n);
}

void CodeCache::uncover(Block& block, Physical frame) {
  const auto page = pages_.find(frame.page_number());
  if (page == pages_.end()) return;
  std::vector<Block*>& blocks = page->second->blocks;
  std::erase(blocks, &block);
  for (Block* other : blocks) std::ranges::replace(other->neighbours, &block, nullptr);
  if (blocks.empty()) pages_.erase(page);
}

void CodeCache::retire(Block& block) {
  events_.retired(block);
  uncover(block, block.address);
  if (block.second_frame) uncover(block, *block.second_frame);
  const auto found = blocks_.find(block.key);
  retired_.push_back(std::move(found->second));
  blocks_.erase(found);
}

// Writes to a frame with code take the slow path, so old code in a reused frame has to go.
bool CodeCache::fallen_out_of_use(Page& page) const {
  if (++page.writes < kWritesBetweenAsking << std::min(page.doubts, kMostDoublings)) return false;
  page.writes = 0;
  std::uint64_t runs = 0;
  for (const Block* block : page.blocks) {
    if (!block->regions.empty()) return false;  // compiled code counts no runs
    runs += block->runs;
  }
  if (runs > std::exchange(page.runs_when_last_asked, runs)) return false;
  if (std::ranges::none_of(page.blocks, &Block::stitched)) return true;
  ++page.doubts;
  for (Block* block : page.blocks) events_.doubted(*block);
  return false;
}

void CodeCache::memory_changed(Physical address, std::size_t size) {
  const auto found = pages_.find(address.page_number());
  if (found == pages_.end()) return;
  Page& page = *found->second;
  bool hits_code = false;
  for (std::size_t n = 0; n < size; ++n) {
    hits_code |= page.code.test(address.page_offset() + n);
    page.code.reset(address.page_offset() + n);
  }
  const bool unused = fallen_out_of_use(page);
  if (!hits_code && !unused) return;
  std::vector<Block*> stale;
  std::ranges::copy_if(page.blocks, std::back_inserter(stale), [&](const Block* block) {
    return unused || overlaps(*block, address, size);
  });
  for (Block* block : stale) retire(*block);
}

void CodeCache::clear() {
  for (auto& [key, block] : blocks_) {
    events_.retired(*block);
    retired_.push_back(std::move(block));
  }
  blocks_.clear();
  pages_.clear();
}

void CodeCache::clear_for(const ProbeFilter& filter, const ProbeSet& probes) {
  const std::optional<Virtual> address = filter.address;
  if (!address && (!filter.instruction_class || is_on_access(filter))) return clear();
  std::vector<Block*> stale;
  for (const auto& [number, page] : pages_) {
    if (address && !probes.has_run_as(Physical(number << kPageShift), *address)) continue;
    std::ranges::copy_if(page->blocks, std::back_inserter(stale), [&](const Block* block) {
      if (block->address.page_number() != number) return false;
      if (address) return address->page_offset() - block->address.page_offset() < block->size;
      return std::ranges::any_of(block->instructions, [&](const Instruction& instruction) {
        return instruction.instruction_class() == filter.instruction_class;
      });
    });
  }
  for (Block* block : stale) retire(*block);
}

void CodeCache::clear_probed_addresses(Physical frame, const ProbeSet& probes) {
  const auto page = pages_.find(frame.page_number());
  if (page == pages_.end()) return;
  std::vector<Block*> stale;
  std::ranges::copy_if(page->second->blocks, std::back_inserter(stale), [&](const Block* block) {
    Physical address = block->address;
    return std::ranges::any_of(block->instructions, [&](const Instruction& instruction) {
      return probes.has_probe_on_address(std::exchange(address, address + instruction.size()));
    });
  });
  for (Block* block : stale) retire(*block);
}

// They are most of the blocks, and only have to be decoded again.
void CodeCache::drop_uncompiled() {
  const auto goes = [](const Block* block) {
    return !block->compiled && block->regions.empty() && !block->second_frame;
  };
  for (auto page = pages_.begin(); page != pages_.end(); ++page) {
    std::vector<Block*>& blocks = page->second->blocks;
    const auto going = std::ranges::partition(blocks, std::not_fn(goes));
    for (const Block* block : going) blocks_.erase(std::uint64_t{block->key});
    blocks.erase(going.begin(), going.end());
    for (Block* block : blocks) block->neighbours = {};
    if (blocks.empty()) pages_.erase(page);
  }
}

bool CodeCache::is_full() {
  return Block::memory().in_use > kMostInUse || Block::memory().held > kMostHeld;
}

void CodeCache::collect_garbage() {
  retired_.clear();
  if (!is_full()) return;
  drop_uncompiled();
  if (is_full() || Block::memory().in_use > kMostInUse / 8 * 7) {
    clear();
    retired_.clear();
  }
}

}  // namespace cpu
