// Page rights bind code that grew hot while it had them: user pages, CR0.WP, SMEP and SMAP.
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

// Opens user memory around each access, but in the last five rounds closes it too early.
SNIPPET(copy_from_user, R"(
2:stac
  add rax, [rdi]
  cmp rcx, 5
  ja 3f
  clac
3:add rbx, [rdi]
  clac
  dec rcx
  jnz 2b
  ret)");

SNIPPET(call_often, R"(
2:call rdi
  dec rcx
  jnz 2b
  ret)");
SNIPPET(increment, "inc rax; ret");

SNIPPET(disable_interrupts_often, R"(
2:cli
  dec rcx
  jnz 2b
  ret)");

namespace {

constexpr u64 kUserPage = page::kOrdinary | page::kUser;

Frame as_kernel(const u8* loop, u64 address, u64 flags = 0) {
  return run(loop, {.rcx = kHot, .rdi = address, .rflags = flags});
}

Frame as_user(const u8* loop, u64 address) {
  return run_as_user(user_alias(loop), {.rcx = kHot, .rdi = address});
}

bool finished(const Frame& end) {
  return end.vector == kReturned && end.rcx == 0;
}

bool refused(const Frame& end, u64 error) {
  return page_faulted(end, fault::kPresent | error, end.rdi) && end.rcx == kHot;
}

void check_user_mode() {
  const u64 theirs = map_new_pages(1, kUserPage), ours = map_new_pages(1);
  check(finished(as_user(read_often, theirs)) && finished(as_user(write_often, theirs)),
        "user mode reads and writes a user page");
  check(finished(as_kernel(write_often, ours)) && finished(as_kernel(read_often, ours)),
        "the kernel writes and reads its own");
  check(refused(as_user(read_often, ours), fault::kUser), "user mode cannot read that one");
  check(refused(as_user(write_often, ours), fault::kUser | fault::kWrite), "nor write it");

  const u64 shared = user_alias(disable_interrupts_often);
  check(finished(run(shared, {.rcx = kHot})) &&
            run_as_user(shared, {.rcx = kHot}).vector == kGeneralProtection,
        "a privileged loop at one address runs for the kernel only");
}

void check_write_protect() {
  const u64 address = map_new_pages(1, page::kPresent | page::kUser);
  check(refused(as_kernel(write_often, address), fault::kWrite), "CR0.WP binds the kernel");
  write_cr0(read_cr0() & ~kCr0WriteProtect);
  check(finished(as_kernel(write_often, address)) && (page_entry(address) & page::kDirty) != 0,
        "without it the kernel writes, and dirties, a clean read-only page");
  check(refused(as_user(write_often, address), fault::kUser | fault::kWrite),
        "user mode still cannot");
  as_kernel(write_often, address);
  write_cr0(read_cr0() | kCr0WriteProtect);
  check(refused(as_kernel(write_often, address), fault::kWrite), "setting it acts at once");
}

void check_smep() {
  const u64 function = user_alias(increment);
  check(finished(as_kernel(call_often, function)), "without SMEP the kernel calls a user page");
  write_cr4(read_cr4() | kCr4Smep);
  check(finished(as_user(call_often, function)), "with it user mode still does");
  check(refused(as_kernel(call_often, function), fault::kFetch), "but the kernel cannot");
  write_cr4(read_cr4() & ~kCr4Smep);
}

void check_smap() {
  const u64 address = map_new_pages(1, kUserPage);
  at(address) = 1;
  check(finished(as_kernel(read_often, address)), "without SMAP the kernel reads a user page");
  write_cr4(read_cr4() | kCr4Smap);
  check(refused(as_kernel(read_often, address), 0), "with it the kernel cannot");
  check(finished(as_kernel(write_often, address, flag::kAlignmentCheck)), "unless AC is set");
  check(refused(as_kernel(write_often, address), fault::kWrite), "and no longer than that");
  check(finished(as_user(read_often, address)) && refused(as_kernel(read_often, address), 0),
        "user mode's own reads do not open the page");
  const Frame end = as_kernel(copy_from_user, address);
  check(page_faulted(end, fault::kPresent, address) && end.rax == kHot - 4 && end.rbx == kHot - 5,
        "STAC and CLAC act on the very next access");
  write_cr4(read_cr4() & ~kCr4Smap);
}

}  // namespace

void test_main() {
  check_user_mode();
  check_write_protect();
  check_smep();
  constexpr u32 kHasSmap = 1 << 20;
  if ((cpuid(7).ebx & kHasSmap) != 0) check_smap();
}
