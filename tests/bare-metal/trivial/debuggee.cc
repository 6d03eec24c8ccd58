// For the debugger's tests: a few deeds, each by an instruction with a name of its own.
#include "tests/bare-metal/library/paging.h"
#include "tests/bare-metal/library/report.h"

extern "C" {
u64 counter;
u64 untouched;
u64 window;
void (*handler)();

void outer();
void count_to_five();
void write_by_entry(u64 address, volatile u64* entry);
void write_without_protection(u64 address);
void call_handler();
}

asm(R"(
.text
outer:
  push rbp
  mov rbp, rsp
  call count_to_five
after_counting:
  pop rbp
  ret

count_to_five:
  push rbp
  mov rbp, rsp
  mov rax, 0x1122334455667788
  movq xmm1, rax
  fninit
  fld1
  xor ecx, ecx
next_number:
  inc ecx
store_counter:
  mov [counter], rcx
after_store:
  cmp ecx, 5
  jne next_number
load_counter:
  mov rdx, [counter]
after_load:
  pop rbp
  ret

write_by_entry:
  or qword ptr [rsi], 2
  invlpg [rdi]
write_window:
  mov qword ptr [rdi], 7
  and qword ptr [rsi], ~2
  invlpg [rdi]
  ret

write_without_protection:
  mov rax, cr0
  btr rax, 16
clear_protection:
  mov cr0, rax
  mov cr0, rax
write_protected:
  mov qword ptr [rdi], 8
  bts rax, 16
  mov cr0, rax
  ret

call_handler:
  mov qword ptr [handler], offset handle
  mov rax, [handler]
call_register:
  call rax
  push rbp
  mov [rsp], rax
  jmp shared_return
shared_return:
  ret
handle:
  ret
)");

void test_main() {
  print("begin\n");
  outer();
  window = map_new_pages(1, page::kPresent);
  write_by_entry(window, &page_entry(window));
  write_without_protection(window);
  call_handler();
  print("end\n");
  power_off();
}
