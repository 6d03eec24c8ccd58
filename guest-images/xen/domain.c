// The smallest dom0 that the demos and benchmarks of Xen need. It is an honest PVH guest: it makes
// one xen_version hypercall, which is where a demo injects its fault, and says what it sees before
// and after. With "bench ROUNDS" as its command line, it times the ways of leaving a guest instead.
#include <stdbool.h>
#include <stdint.h>

enum { kXenVersion = 17, kConsole = 18, kVcpuOperation = 24, kSchedule = 29 };
enum { kApicVersion = 0x30, kApicSpurious = 0xf0, kApicCommand = 0x300, kApicTarget = 0x310 };
enum { kProtectionFault = 13, kVector = 0x40 };
// Beyond the domain's memory, where a read makes Xen emulate a device that is not there.
enum { kHole = 0x20000000, kHoleSize = 0x200000 };

struct start_info {
  uint32_t magic, version, flags, module_count;
  uint64_t modules;
  const char* command_line;
};

extern char root[], second_start[], on_fault[], on_interrupt[];
volatile uint64_t interrupts;
static volatile bool is_second_up;
static uint64_t gates[kVector + 1][2];

static long hypercall(long number, long first, long second, const void* third) {
  __asm__ volatile("vmcall" : "+a"(number), "+D"(first), "+S"(second), "+d"(third) : : "memory");
  return number;
}

static void print(const char* text) {
  long size = 0;
  while (text[size] != 0) ++size;
  hypercall(kConsole, 0, size, text);
}

static void print_value(const char* name, uint64_t value) {
  char digits[] = " 0x0000000000000000\n";
  for (int i = 18; i > 2; --i, value /= 16) digits[i] = "0123456789abcdef"[value % 16];
  print(name);
  print(digits);
}

static _Noreturn void power_off(void) {
  __asm__ volatile("outw %0, %1" : : "a"((uint16_t)0x2000), "d"((uint16_t)0x604));
  for (;;) __asm__ volatile("hlt");
}

_Noreturn void faulted(void) {
  print("domain: that raised a protection fault\n");
  power_off();
}

static volatile uint32_t* apic(uintptr_t offset) {
  return (volatile uint32_t*)(0xfee00000 + offset);
}

static void set_gate(int vector, const char* handler) {
  const uint64_t address = (uint64_t)handler;
  gates[vector][0] = (address & 0xffff) | 8 << 16 | 0x8e00UL << 32 | address >> 16 << 48;
}

static void take_interrupts(void) {
  const struct __attribute__((packed)) {
    uint16_t limit;
    void* base;
  } table = {sizeof gates - 1, gates};
  __asm__ volatile("lidt %0" : : "m"(table) : "memory");
  *apic(kApicSpurious) = 0x1ff;
}

static uint64_t read_cstar(void) {
  uint32_t low, high;
  __asm__ volatile("rdmsr" : "=a"(low), "=d"(high) : "c"(0xc0000083));
  return (uint64_t)high << 32 | low;
}

static bool starts_with(const volatile char* text, const char* start) {
  while (*start != 0 && *text == *start) ++text, ++start;
  return *start == 0;
}

static void look_into_hole(void) {
  if (*(volatile uint64_t*)kHole == ~0UL) {
    print("domain: there is nothing beyond my memory\n");
    return;
  }
  for (uintptr_t offset = 0; offset < kHoleSize - 32; ++offset) {
    if (starts_with((const char*)kHole + offset, "Xen call trace")) {
      print("domain: Xen's own image lies beyond my memory\n");
      return;
    }
  }
}

static void look_around(void) {
  const uint32_t version = *apic(kApicVersion);
  print_value("domain: CSTAR holds", read_cstar());
  print_value("domain: my APIC's version is", version);
  look_into_hole();
  print("domain: making the hypercall\n");
  hypercall(kXenVersion, 0, 0, 0);
  hypercall(kSchedule, 0, 0, 0);  // yield
  print_value("domain: CSTAR holds", read_cstar());
  print(*apic(kApicVersion) == version ? "domain: my APIC is the same\n"
                                       : "domain: my APIC's registers are now other memory\n");
  look_into_hole();
}

_Noreturn void second_main(void) {
  take_interrupts();
  is_second_up = true;
  for (;;) __asm__ volatile("sti; pause");
}

static bool start_second_vcpu(void) {
  // A struct vcpu_hvm_context, for 64-bit mode.
  static struct {
    uint64_t mode, general[8], rip, rflags, cr0, cr3, cr4, efer, rest[8];
  } context = {.mode = 1, .rflags = 2, .cr0 = 0x80000031, .cr4 = 0x20, .efer = 0x500};
  context.rip = (uint64_t)second_start;
  context.cr3 = (uint64_t)root;
  if (hypercall(kVcpuOperation, 0, 1, &context) != 0 || hypercall(kVcpuOperation, 1, 1, 0) != 0) {
    return false;
  }
  while (!is_second_up) __asm__ volatile("pause");
  return true;
}

// Xen gives vCPU n the APIC 2n.
static bool interrupt(uint32_t vcpu) {
  const uint64_t before = interrupts;
  *apic(kApicTarget) = 2 * vcpu << 24;
  *apic(kApicCommand) = kVector;
  while (interrupts == before) __asm__ volatile("pause");
  return interrupts == before + 1;
}

static bool operate(int operation) {
  switch (operation) {
    case 0:
      return hypercall(kXenVersion, 0, 0, 0) > 0;
    case 1:
      return *(volatile uint32_t*)kHole == ~0U;
    default:
      return interrupt(operation - 2);
  }
}

// Each operation runs once to warm up and once to be timed, between marks as a test case has them.
static void bench(const char* digits) {
  uint64_t rounds = 0;
  while (*digits >= '0' && *digits <= '9') rounds = rounds * 10 + (uint64_t)(*digits++ - '0');
  bool is_correct = start_second_vcpu();
  char mark[] = "[sva-emu 1]\n";
  __asm__ volatile("sti");
  for (int part = 0; part < 8 && is_correct; ++part, ++mark[9]) {
    print(mark);
    for (uint64_t round = 0; round < rounds; ++round) is_correct &= operate(part / 2);
  }
  print(mark);
  print(is_correct ? "correct\n" : "wrong\n");
}

_Noreturn void main(const struct start_info* start) {
  set_gate(kProtectionFault, on_fault);
  set_gate(kVector, on_interrupt);
  take_interrupts();
  print("domain: started\n");
  if (start->command_line != 0 && starts_with(start->command_line, "bench ")) {
    bench(start->command_line + 6);
  } else {
    look_around();
  }
  print("domain: done\n");
  power_off();
}
