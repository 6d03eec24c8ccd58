#include "tests/bare-metal/library/paging.h"

extern "C" {
extern u64 kernel_root[];

// The compiler calls these two for large objects.
void* memcpy(void* to, const void* from, u64 size) {
  void* next = to;
  asm volatile("rep movsb" : "+D"(next), "+S"(from), "+c"(size) : : "memory");
  return to;
}

void* memset(void* to, int value, u64 size) {
  void* next = to;
  asm volatile("rep stosb" : "+D"(next), "+c"(size) : "a"(value) : "memory");
  return to;
}
}

namespace {

u64 next_frame = 2 * kLargePage;
u64 next_window = 2 * kUserAlias;

}  // namespace

u64 new_frame(u64 size) {
  const u64 frame = (next_frame + size - 1) & -size;
  next_frame = frame + size;
  return frame;
}

u64 frame_holding(u64 value) {
  const u64 frame = new_frame();
  at(frame) = value;
  return frame;
}

u64 new_window() {
  return next_window += kLargePage;
}

u64 new_address_space() {
  const u64 root = new_frame();
  at(root) = kernel_root[0];
  at(root + 8) = kernel_root[1];
  return root;
}

volatile u64& page_entry(u64 address, unsigned level) {
  u64 table = read_cr3() & page::kFrame;
  for (unsigned current = 4;; --current) {
    volatile u64& entry = at(table + (address >> (3 + 9 * current) & 511) * 8);
    if (current == level) return entry;
    if (entry == 0) entry = new_frame() | page::kOrdinary | page::kUser;
    table = entry & page::kFrame;
  }
}

void map(u64 address, u64 frame, u64 flags) {
  page_entry(address) = frame | flags;
  invlpg(address);
}

void unmap(u64 address) {
  map(address, 0, 0);
}

u64 map_new_pages(u64 count, u64 flags) {
  const u64 window = new_window();
  for (u64 i = 0; i < count; ++i) map(window + i * kPage, new_frame(), flags);
  return window;
}

void copy(u64 to, const u8* from, const u8* from_end) {
  memcpy(reinterpret_cast<void*>(to), from, from_end - from);
}
