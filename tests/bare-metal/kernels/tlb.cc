// The TLB keeps an entry until something drops it. The architecture would allow it to forget
// sooner, but a kernel that omits a flush should be seen to do so, and in both engines alike.
#include "tests/bare-metal/library/paging.h"
#include "tests/bare-metal/library/report.h"
#include "tests/bare-metal/library/snippet.h"

SNIPPET(read_often, R"(
2:mov rax, [rdi]
  dec rcx
  jnz 2b
  ret)");

SNIPPET(write_often, R"(
2:mov [rdi], rcx
  dec rcx
  jnz 2b
  ret)");

// Adds up [RBX]. Ten rounds from the end it stores RSI to the entry at RDI; five later it flushes.
SNIPPET(flush_late, R"(
2:cmp rcx, 10
  jne 3f
  mov [rdi], rsi
3:cmp rcx, 5
  jne 4f
  invlpg [rbx]
4:add rax, [rbx]
  dec rcx
  jnz 2b
  ret)");

namespace {

constexpr u64 kOld = 1, kNew = 2, kKeepEntries = u64{1} << 63;

// An offset at which a page is unlikely to compete with this kernel's own for room in the TLB.
constexpr u64 kFar = 0x155 * kPage;

u64 read(u64 address) {
  return run(read_often, {.rcx = kHot, .rdi = address}).rax;
}
void write(u64 address) {
  run(write_often, {.rcx = kHot, .rdi = address});
}

// Gives an address that reads kOld through the TLB, and kNew through the page tables.
u64 stale_address(u64 flags = page::kOrdinary) {
  const u64 address = new_window() + kFar, fresh = frame_holding(kNew);
  map(address, frame_holding(kOld), flags);
  volatile u64& entry = page_entry(address);
  read(address);
  entry = fresh | flags;
  return address;
}

enum class Invalidation : u8 { kAddress, kContext, kEverything, kAllButGlobal };

void invpcid(Invalidation kind, u64 pcid = 0, u64 address = 0) {
  const u64 descriptor[] = {pcid, address};
  asm volatile("invpcid %0, [%1]" : : "r"(static_cast<u64>(kind)), "r"(descriptor) : "memory");
}

void check_plain() {
  u64 address = stale_address();
  check_equal(read(address), kOld, "an entry outlives a change to the page table");
  invlpg(address + kPage);
  check_equal(read(address), kOld, "and INVLPG of the next page");
  invlpg(address);
  check_equal(read(address), kNew, "INVLPG drops it");

  address = stale_address();
  write_cr3(read_cr3());
  check_equal(read(address), kNew, "loading CR3 drops it");

  map(address, frame_holding(kOld));
  const Frame end = run(flush_late, {.rcx = kHot,
                                     .rbx = address,
                                     .rsi = frame_holding(kNew) | page::kOrdinary,
                                     .rdi = address_of(&page_entry(address))});
  check_equal(end.rax, (kHot - 5) * kOld + 5 * kNew, "in a loop it lasts exactly until INVLPG");

  map(address, new_frame(), page::kPresent);
  read(address);
  page_entry(address) = page_entry(address) | page::kWritable;
  set_handler(kPageFault, [](Frame&) {});
  write(address);
  set_handler(kPageFault, nullptr);
  check_equal(read(address), 1, "wider rights need no flush, at the cost of a fault at most");
}

void check_large_pages() {
  const u64 window = new_window(), first = new_frame(kLargePage), second = new_frame(kLargePage);
  at(first + kFar) = kOld;
  at(second + kFar) = kNew;
  volatile u64& entry = page_entry(window, 2);
  entry = first | page::kOrdinary | page::kLarge;
  read(window + kFar);
  entry = second | page::kOrdinary | page::kLarge;
  check_equal(read(window + kFar), kOld, "a large page's entry lasts too");
  invlpg(window);
  check_equal(read(window + kFar), kNew, "INVLPG of any part of a large page drops all of it");
}

void check_global_pages() {
  constexpr u64 kFlags = page::kOrdinary | page::kGlobal;
  u64 address = stale_address(kFlags);
  write_cr3(read_cr3());
  check_equal(read(address), kNew, "no page is global without CR4.PGE");

  write_cr4(read_cr4() | kCr4GlobalPages);
  address = stale_address(kFlags);
  write_cr3(read_cr3());
  check_equal(read(address), kOld, "a global page survives loading CR3");
  invpcid(Invalidation::kAllButGlobal);
  check_equal(read(address), kOld, "and INVPCID of all but global pages");
  invlpg(address);
  check_equal(read(address), kNew, "INVLPG drops it");

  address = stale_address(kFlags);
  invpcid(Invalidation::kEverything);
  check_equal(read(address), kNew, "so does INVPCID of everything");

  address = stale_address(kFlags);
  write_cr4(read_cr4() & ~kCr4GlobalPages);
  check_equal(read(address), kNew, "so does clearing CR4.PGE");
}

void check_contexts() {
  const u64 root = read_cr3();
  const auto enter = [root](u64 pcid) { write_cr3(root | pcid | kKeepEntries); };
  // Reads, in context 1, a stale address of its own after `action` has run in context 2.
  const auto read_after = [enter](auto action) {
    enter(1);
    const u64 address = stale_address();
    enter(2);
    action(address);
    enter(1);
    return read(address);
  };

  write_cr4(read_cr4() | kCr4Pcid);
  u64 seen_by_other = 0;
  check_equal(read_after([&](u64 address) { seen_by_other = read(address); }), kOld,
              "an entry survives a visit to another PCID");
  check_equal(seen_by_other, kNew, "which does not see it");
  check_equal(read_after([&](u64) { write_cr3(root | 2); }), kOld, "nor flush it with its own");
  check_equal(read_after([&](u64) { write_cr3(root | 1); }), kNew,
              "loading CR3 without bit 63 flushes that PCID");
  check_equal(read_after([](u64 address) { invpcid(Invalidation::kAddress, 1, address); }), kNew,
              "INVPCID drops one address of another PCID");
  check_equal(read_after([](u64) { invpcid(Invalidation::kContext, 1); }), kNew,
              "or all of its addresses");
  check_equal(read_after([](u64) { invpcid(Invalidation::kContext, 3); }), kOld,
              "but not those of a third");
  check_equal(read_after([](u64) { invpcid(Invalidation::kAllButGlobal); }), kNew,
              "unless it is told to drop all");
  write_cr3(root);
  write_cr4(read_cr4() & ~kCr4Pcid);
}

void check_accessed_and_dirty() {
  constexpr u64 kBoth = page::kAccessed | page::kDirty;
  const u64 address = map_new_pages(1);
  volatile u64& entry = page_entry(address);
  check_equal(entry & kBoth, 0, "a new page is neither accessed nor dirty");
  read(address);
  check_equal(entry & kBoth, page::kAccessed, "reading sets the accessed bit");
  check_equal(page_entry(address, 2) & kBoth, page::kAccessed, "in the table above as well");
  write(address);
  check_equal(entry & kBoth, kBoth, "writing sets the dirty bit, though the entry was cached");
  entry = entry & ~kBoth;
  write(address);
  check_equal(entry & kBoth, 0, "cleared bits stay clear while the entry is cached");
  invlpg(address);
  write(address);
  check_equal(entry & kBoth, kBoth, "and are set again after a flush");
}

}  // namespace

void test_main() {
  check_plain();
  check_large_pages();
  check_global_pages();
  check_contexts();
  check_accessed_and_dirty();
}
