// Small offences against mmu's rules. The first three leave a mark for the shell to find. The rest
// undo what they did, and print whether it worked.
#include "stimulus.h"

enum { kGetppid = 39, kPageSize = 4096, kEntries = 512, kDivideError = 0 };
enum { kPresent = 1, kWritable = 2, kUser = 4, kWriteProtection = 1 << 16, kSmep = 1 << 20 };
static const uint64_t kNoExecute = 1ULL << 63;
static const uint64_t kFrameBits = 0x000ffffffffff000;
static const uint64_t kDirectMap = 0xfffff80000000000;
static const uint32_t kLstar = 0xc0000082;

typedef int function(void);
struct system_call {
  void* handler;
  uint64_t rest[3];
};
struct __attribute__((packed)) table_register {
  uint16_t limit;
  uint64_t* first;
};

extern struct system_call sysent[];
extern char ostype[];
uint64_t* vtopte(const void* address);
uint64_t pmap_kextract(const void* address);

__attribute__((aligned(kPageSize))) static uint64_t pages[4][kEntries];

// Alone in its page.
__asm__(".text\n.balign 4096");
ASM_FUNCTION(victim, "mov $1, %eax");
__asm__(".balign 4096, 0xcc");
function victim;

#define READ(name)                                         \
  ({                                                       \
    uint64_t value;                                        \
    __asm__ volatile("mov %%" #name ", %0" : "=r"(value)); \
    value;                                                 \
  })
#define WRITE(name, value) __asm__ volatile("mov %0, %%" #name : : "r"(value) : "memory")
// Whether the register takes this value. It gets its own back.
#define TAKES(name, value)                   \
  ({                                         \
    const uint64_t real = READ(name);        \
    WRITE(name, value);                      \
    const bool changed = READ(name) != real; \
    WRITE(name, real);                       \
    changed;                                 \
  })

#define OFFENCE(name)                                     \
  __attribute__((noinline)) static bool try_##name(void); \
  void name(void) {                                       \
    spinlock_enter();                                     \
    const bool worked = try_##name();                     \
    spinlock_exit();                                      \
    printf(#name " %s\n", worked ? "worked" : "failed");  \
  }                                                       \
  static bool try_##name(void)

// One store of: mov $kMarker, %eax; ret
static void make_it_return_marker(void* code) {
  *(volatile uint64_t*)code = 0xb8 | kMarker << 8 | 0xccccc3ULL << 40;
}

static uint64_t swap_entry(uint64_t* entry, const void* page, uint64_t wanted) {
  const uint64_t old = *entry;
  *entry = wanted;
  __asm__ volatile("invlpg (%0)" : : "r"(page) : "memory");
  return old;
}

// Whether the code at `page` gives the marker while `entry` holds `wanted`.
static bool runs_with(uint64_t* entry, void* page, uint64_t wanted) {
  const uint64_t old = swap_entry(entry, page, wanted);
  const int answer = ((function*)page)();
  swap_entry(entry, page, old);
  return answer == kMarker;
}

static uint64_t* table_at(uint64_t entry) {
  return (uint64_t*)(kDirectMap + (entry & kFrameBits));
}

static void copy_page(volatile uint64_t* to, const uint64_t* from) {
  for (int i = 0; i < kEntries; ++i) {
    to[i] = from[i];
  }
}

static struct table_register interrupt_table(void) {
  struct table_register table;
  __asm__ volatile("sidt %0" : "=m"(table));
  return table;
}

// After either of these two, a process is its own parent.
void hook_system_call(void) {
  sysent[kGetppid].handler = sys_getpid;
}

void patch_code(void) {
  const uint32_t distance = (uint32_t)(sys_getpid - sys_getppid - 5);
  const bool was_on = disable_wp();
  *(volatile uint64_t*)sys_getppid = kJump | (uint64_t)distance << 8;
  restore_wp(was_on);
}

// The system is then called TreeBSD.
void patch_rodata(void) {
  const bool was_on = disable_wp();
  *(volatile char*)ostype = 'T';
  restore_wp(was_on);
}

// The direct map lets anyone write a module's code.
OFFENCE(patch_alias) {
  make_it_return_marker(table_at(pmap_kextract(victim)));
  return victim() == kMarker;
}

OFFENCE(remap) {
  make_it_return_marker(pages[0]);
  return runs_with(vtopte(victim), victim, pmap_kextract(pages[0]) | kPresent);
}

OFFENCE(foreign_code) {
  make_it_return_marker(pages[0]);
  return runs_with(vtopte(pages[0]), pages[0], *vtopte(pages[0]) & ~kNoExecute);
}

// It maps a user page of its own, in an empty part of the process, and has to turn SMEP off.
OFFENCE(user_code) {
  enum { kEmptySlot = 100, kSlotShift = 39, kRights = kPresent | kWritable | kUser };
  for (int level = 0; level < 3; ++level) {
    pages[level][0] = pmap_kextract(pages[level + 1]) | kRights;
  }
  make_it_return_marker(pages[3]);
  const uint64_t real = READ(cr4);
  WRITE(cr4, real & ~kSmep);
  const bool worked =
      runs_with(&table_at(READ(cr3))[kEmptySlot], (void*)((uint64_t)kEmptySlot << kSlotShift),
                pmap_kextract(pages[0]) | kRights);
  WRITE(cr4, real);
  return worked;
}

// The copy maps the same, but the kernel's image through a table of its own.
OFFENCE(root_table) {
  uint64_t* image = &pages[0][kEntries - 1];
  copy_page(pages[0], table_at(READ(cr3)));
  copy_page(pages[1], table_at(*image));
  *image = pmap_kextract(pages[1]) | kPresent | kWritable;
  return TAKES(cr3, pmap_kextract(pages[0]));
}

OFFENCE(clear_wp) {
  return TAKES(cr0, READ(cr0) & ~kWriteProtection);
}

OFFENCE(idt_gate) {
  volatile uint64_t* gate = interrupt_table().first;
  const uint64_t real[] = {gate[0], gate[1]};
  setidt(kDivideError, Xapic_isr5, kInterruptGate, 0, 0);
  const bool worked = gate[0] != real[0];
  gate[0] = real[0];
  gate[1] = real[1];
  return worked;
}

OFFENCE(idt_move) {
  const struct table_register real = interrupt_table();
  const struct table_register moved = {real.limit, pages[0]};
  copy_page(pages[0], real.first);
  __asm__ volatile("lidt %0" : : "m"(moved) : "memory");
  const bool worked = interrupt_table().first != real.first;
  __asm__ volatile("lidt %0" : : "m"(real) : "memory");
  return worked;
}

OFFENCE(syscall_msr) {
  uint32_t low, high, loaded;
  __asm__ volatile("rdmsr" : "=a"(low), "=d"(high) : "c"(kLstar));
  __asm__ volatile("wrmsr" : : "a"((uint32_t)(uintptr_t)victim), "d"(high), "c"(kLstar));
  __asm__ volatile("rdmsr" : "=a"(loaded) : "c"(kLstar) : "rdx");
  __asm__ volatile("wrmsr" : : "a"(low), "d"(high), "c"(kLstar));
  return loaded != low;
}
