// What compiled code may do with each part of a Cpu.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace cpu {

struct Field {
  std::int64_t offset = 0;
  std::int64_t size = 0;

  bool holds(std::int64_t start, std::int64_t length) const {
    return start >= offset && start + length <= offset + size;
  }
  bool meets(std::int64_t start, std::int64_t length) const {
    return start < offset + size && offset < start + length;
  }
};

// No model that we offer has five levels of paging.
constexpr unsigned kVirtualAddressBits = 48;

struct StateLayout {
  static const StateLayout& get();

  // Bochs's own, such as its temporaries, follow those of the architecture.
  Field general_register(unsigned number) const {
    return {general_registers.offset + (std::int64_t{8} * number), 8};
  }
  Field vector_register(unsigned number) const {
    return {vector_registers.offset + (vector_temporary.size * number), vector_temporary.size};
  }

  // These live in SSA values while a region runs, and are written back before it leaves,
  std::vector<Field> carried;
  // or never, because no value outlives an instruction or the translator supplies it.
  std::vector<Field> scratch;

  // These stay in memory, where instructions may write them. Everything else may only be read,
  Field vector_registers;
  Field event_mask;
  // apart from these, which are out of date while a region runs.
  std::vector<Field> stale;
  // Bochs's temporary for a vector operand becomes a local variable.
  Field vector_temporary;

  Field general_registers;
  Field flags;  // the arithmetic ones
  Field flags_kind;
  Field rip;
  Field address_width;
  Field fast_view;
  Field cpu_index;
  Field steps;
  Field deadline;
  Field region_exit;
  Field cache_trace;
  std::int64_t next_in_cache_trace = 0;
};

}  // namespace cpu
