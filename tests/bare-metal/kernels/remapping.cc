// Hot code follows the page tables: it changes or faults when its pages are mapped anew.
#include "tests/bare-metal/library/paging.h"
#include "tests/bare-metal/library/report.h"
#include "tests/bare-metal/library/snippet.h"

// These loops are placed so that their `_split` label starts a page. Ten rounds from the end they
// store RSI to the page-table entry at RDI and invalidate the page at RBX. Each round adds the byte
// at `_value` to RAX.
#define REMAP_LATE "2: cmp rcx, 10; jne 3f; mov [rdi], rsi; invlpg [rbx]; 3: "
#define REMAPPING_LOOP(name, text) \
  LABEL(name##_split);             \
  LABEL(name##_value);             \
  SNIPPET(name, text)

REMAPPING_LOOP(same_page, "same_page_split:" REMAP_LATE R"(
  add rax, 1
  same_page_value = . - 1
  dec rcx
  jnz 2b
  ret)");

REMAPPING_LOOP(jumping, REMAP_LATE R"(
  jmp jumping_split
4:dec rcx
  jnz 2b
  ret
jumping_split:
  add rax, 1
  jumping_value = . - 1
  jmp 4b)");

REMAPPING_LOOP(calling, REMAP_LATE R"(
  call calling_split
  dec rcx
  jnz 2b
  ret
calling_split:
  add rax, 1
  calling_value = . - 1
  ret)");

REMAPPING_LOOP(falling, REMAP_LATE R"(
  nop
falling_split:
  add rax, 1
  falling_value = . - 1
  dec rcx
  jnz 2b
  ret)");

REMAPPING_LOOP(straddling, REMAP_LATE R"(
  add rax, 1
  straddling_split = . - 2
  straddling_value = . - 1
  dec rcx
  jnz 2b
  ret)");

SNIPPET(where_am_i, R"(
2:lea rax, [rip + where_am_i]
  call 3f
3:pop rdx
  dec rcx
  jnz 2b
  ret)");

SNIPPET(count_up, R"(
2:add rax, 1
  count_up_value = . - 1
  dec rcx
  jnz 2b
  ret)");
LABEL(count_up_value);

namespace {

constexpr u64 kLate = 10;

struct Loop {
  const char* title;
  const u8 *start, *split, *value, *end;
  u64 bytes_before_split;  // of the first instruction that needs the second page
};
#define LOOP(title, name, before) {title, name, name##_split, name##_value, name##_end, before}

const Loop kLoops[] = {
    LOOP("A loop that remaps its own page\n", same_page, 0),
    LOOP("A jump to another page\n", jumping, 0),
    LOOP("A call to another page\n", calling, 0),
    LOOP("Running on into the next page\n", falling, 0),
    LOOP("An instruction that straddles two pages\n", straddling, 2),
};

// Runs the loop, which gives its second page a changed copy with these flags.
Frame run_remapping(const Loop& loop, u64 flags) {
  const u64 second = map_new_pages(2) + kPage, start = second - (loop.split - loop.start);
  copy(start, loop.start, loop.end);
  const u64 changed = new_frame();
  copy(changed, loop.split, loop.end);
  at<u8>(changed + (loop.value - loop.split)) = 5;
  return run(
      start,
      {.rcx = kHot, .rbx = second, .rsi = changed | flags, .rdi = address_of(&page_entry(second))});
}

void check_loop(const Loop& loop) {
  print(loop.title);
  check_equal(run_remapping(loop, page::kOrdinary).rax, kHot + 4 * kLate, "the new frame runs");
  if (loop.split == loop.start) return;

  const auto stops = [&](u64 flags, u64 error) {
    const Frame end = run_remapping(loop, flags);
    return page_faulted(end, error, end.rbx) && end.rip == end.rbx - loop.bytes_before_split &&
           end.rcx == kLate && end.rax == kHot - kLate;
  };
  check(stops(0, fault::kFetch), "an unmapped page faults in the right round");
  check(stops(page::kOrdinary | page::kNoExecute, fault::kFetch | fault::kPresent),
        "so does a page that may not be executed");
}

void check_two_addresses() {
  const u64 frame = new_frame();
  copy(frame, where_am_i, where_am_i_end);
  bool right = true;
  for (int i = 0; i < 3; ++i) {
    const u64 window = new_window();
    map(window, frame);
    const Frame end = run(window, {.rcx = kHot});
    right &= end.rax == window && end.rdx - window < kPage;
  }
  check(right, "one frame at several addresses knows where it runs");
}

void check_address_spaces() {
  const u64 window = new_window(), original = read_cr3();
  const u64 roots[] = {new_address_space(), new_address_space()};
  for (u64 i = 0; i < 2; ++i) {
    write_cr3(roots[i]);
    map(window, new_frame());
    copy(window, count_up, count_up_end);
    at<u8>(window + (count_up_value - count_up)) = i + 1;
  }
  bool right = true;
  for (u64 turn = 0; turn < 6; ++turn) {
    write_cr3(roots[turn % 2]);
    right &= run(window, {.rcx = kHot}).rax == kHot * (turn % 2 + 1);
  }
  write_cr3(original);
  check(right, "each address space runs its own code at one address");
}

void check_privilege() {
  const u64 window = map_new_pages(1, page::kOrdinary | page::kUser);
  copy(window, count_up, count_up_end);
  check_equal(run_as_user(window, {.rcx = kHot}).rax, kHot, "user mode runs a user page");
  map(window, page_entry(window) & page::kFrame);
  check_equal(run(window, {.rcx = kHot}).rax, kHot, "the kernel runs it as a kernel page");
  check(page_faulted(run_as_user(window, {.rcx = kHot}),
                     fault::kPresent | fault::kUser | fault::kFetch, window),
        "and then user mode cannot");
}

}  // namespace

void test_main() {
  for (const Loop& loop : kLoops) check_loop(loop);
  print("Several mappings\n");
  check_two_addresses();
  check_address_spaces();
  check_privilege();
}
