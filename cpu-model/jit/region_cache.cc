#include "cpu-model/jit/region_cache.h"

#include <xxhash.h>

#include <algorithm>
#include <bit>
#include <optional>

#include "cpu-model/jit/record.h"
#include "cpu-model/jit/region_values.h"

namespace cpu {
namespace {

enum class Kept : std::uint8_t { kLayout = 'L', kCode = 'C' };

// Address-space randomisation moves the whole program as one.
std::int64_t from_anchor(const void* function) {
  return std::bit_cast<std::int64_t>(function) - std::bit_cast<std::int64_t>(&restore_opcode_table);
}

void put_instructions(RecordWriter& record, std::span<const Instruction> instructions) {
  record.put(instructions.size());
  for (const Instruction& instruction : instructions) {
    const bxInstruction_c& decoded = instruction.decoded;
    record.put(from_anchor(reinterpret_cast<const void*>(plain(decoded.execute1))));
    record.put(decoded.metaInfo);
    record.put(decoded.metaData);
    record.put(decoded.Iq());
    record.put(instruction.probes != nullptr ? instruction.probes->identity : 0);
  }
}

std::vector<std::byte> layout_key(Mode mode, Virtual address,
                                  std::span<const Instruction> instructions) {
  RecordWriter key;
  key.put(Kept::kLayout);
  key.put(mode.key(Physical(address.page_offset())));
  put_instructions(key, instructions);
  return key.take();
}

void put_code(RecordWriter& record, const CompiledRegion& compiled) {
  record.put_all(compiled.entries);
  record.put_all(compiled.calls);
  record.put(compiled.instructions_inlined);
  record.put_all(to_bytes(compiled.object));
}

void get_code(RecordReader record, CompiledRegion& compiled) {
  std::vector<std::byte> object;
  record.get_all(compiled.entries);
  record.get_all(compiled.calls);
  record.get(compiled.instructions_inlined);
  record.get_all(object);
  compiled.object = stencil_from(object);
}

}  // namespace

void RegionCache::add_probe_bitcode(std::span<const std::byte> bitcode) {
  bitcode_hash_ = XXH3_64bits_withSeed(bitcode.data(), bitcode.size(), bitcode_hash_);
}

std::vector<std::byte> RegionCache::fingerprint(const Region& region) const {
  RecordWriter key;
  key.put(Kept::kCode);
  key.put(bitcode_hash_);
  key.put(models_cache_);
  key.put(region.mode.key(Physical(region.base.page_offset())));
  key.put_all(RegionValues(region).uses);
  for (const RegionBlock& block : region.blocks) {
    key.put(block.offset);
    key.put(block.is_entry);
    key.put(block.second_frame.has_value());
    key.put_all(block.successors);
    put_instructions(key, block.instructions);
  }
  return key.take();
}

void RegionCache::keep(const Region& region) const {
  if (!region.compiled.object) return;
  RecordWriter code;
  put_code(code, region.compiled);
  disk_.keep(fingerprint(region), code.take());
  for (const RegionBlock& entry : region.blocks) {
    if (!entry.is_entry) continue;
    RecordWriter layout;
    layout.put(entry.offset);
    for (const RegionBlock& block : region.blocks) {
      layout.put(block.offset);
      layout.put(block.is_entry);
      layout.put_all(block.successors);
    }
    disk_.keep(layout_key(region.mode, region.base + entry.offset, entry.instructions),
               layout.take());
  }
}

std::unique_ptr<Region> RegionCache::find(const Block& entry, Virtual address,
                                          const BlockAt& block_at) const {
  const Mode mode = Mode::of_key(entry.key);
  const auto kept = disk_.find(layout_key(mode, address, entry.instructions));
  if (!kept) return nullptr;
  RecordReader layout(*kept);
  std::int32_t offset = 0;
  layout.get(offset);
  auto region = std::make_unique<Region>();
  region->base = address + -std::int64_t{offset};
  region->mode = mode;
  while (!layout.at_end()) {
    layout.get(offset);
    Block* source = block_at(region->base + offset);
    if (source == nullptr) return nullptr;
    RegionBlock& block = region->add(*source, offset);
    layout.get(block.is_entry);
    layout.get_all(block.successors);
  }
  const auto code = disk_.find(fingerprint(*region));
  if (!code) return nullptr;
  get_code(RecordReader(*code), region->compiled);
  return region;
}

}  // namespace cpu
