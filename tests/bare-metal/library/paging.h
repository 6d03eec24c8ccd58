// Frames and page tables. The first 4 GiB are mapped one to one, for the kernel only.
#pragma once

#include "tests/bare-metal/library/x86.h"

inline constexpr u64 kPage = 4096, kLargePage = 512 * kPage;
// Adding this to an address in the first GiB gives one that user mode may use.
inline constexpr u64 kUserAlias = u64{1} << 39;

namespace page {
inline constexpr u64 kPresent = 1, kWritable = 2, kUser = 4, kAccessed = 1 << 5, kDirty = 1 << 6,
                     kLarge = 1 << 7, kGlobal = 1 << 8, kNoExecute = u64{1} << 63;
inline constexpr u64 kOrdinary = kPresent | kWritable;
inline constexpr u64 kFrame = 0x000ffffffffff000;
}  // namespace page

// Aligned to its size, and still zero from power-on.
u64 new_frame(u64 size = kPage);
// A frame whose first word is `value`.
u64 frame_holding(u64 value);
// The start of 2 MiB of addresses that nothing maps.
u64 new_window();
// A root table that shares the kernel's and the user alias's mappings, but no windows.
u64 new_address_space();

// The entry for `address` in the current address space; level 2 maps large pages. Makes any tables
// above it. Changing it flushes nothing.
volatile u64& page_entry(u64 address, unsigned level = 1);
// Sets the entry, and invalidates the page.
void map(u64 address, u64 frame, u64 flags = page::kOrdinary);
void unmap(u64 address);
// Maps new frames in a new window, and gives its address.
u64 map_new_pages(u64 count, u64 flags = page::kOrdinary);

void copy(u64 to, const u8* from, const u8* from_end);
inline u64 user_alias(const void* object) {
  return address_of(object) + kUserAlias;
}
