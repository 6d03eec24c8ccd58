// Breaks the plain pattern of calls and returns in each way that Linux offers to a module and that
// a shell cannot reach. It counts what worked, and no policy should object.
#include <asm/apic.h>
#include <asm/msr.h>
#include <asm/nmi.h>
#include <asm/sync_core.h>
#include <linux/delay.h>
#include <linux/filter.h>
#include <linux/ftrace.h>
#include <linux/kprobes.h>
#include <linux/module.h>
#include <linux/uaccess.h>

#define NO_SUCH_MSR 0x12345678
#define MOST_PROBES 128

static bool only_bpf;
module_param(only_bpf, bool, 0);
static bool oops;
module_param(oops, bool, 0);

static int hits;

static noinline int leaf(int value) {
  asm volatile("" : "+r"(value));
  return value + 1;
}
static int (*volatile pointer)(int) = leaf;

// Has branches, calls, a push of the flags, a fault with a fix-up, and a return.
static noinline int probed(int rounds) {
  u64 value;
  int sum = 0;

  for (; rounds > 0; --rounds) {
    sum = rounds % 2 ? leaf(sum) : pointer(sum);
  }
  asm volatile("pushfq; pop %0" : "=r"(value));
  asm volatile("1: mov (%0), %0\n2:\n" _ASM_EXTABLE(1b, 2b) : "=r"(value) : "0"(-PAGE_SIZE));
  return sum;
}
static int (*volatile probed_pointer)(int) = probed;

static int before(struct kprobe* probe, struct pt_regs* regs) {
  ++hits;
  return 0;
}
static void after(struct kprobe* probe, struct pt_regs* regs, unsigned long flags) {}

// The kernel refuses the offsets that are inside an instruction.
static bool probes_work(kprobe_post_handler_t post_handler, int stride) {
  static struct kprobe probes[MOST_PROBES];
  bool worked;
  int i;

  hits = 0;
  for (i = 0; i < MOST_PROBES; i += stride) {
    probes[i] = (struct kprobe){
        .addr = (void*)probed + i, .pre_handler = before, .post_handler = post_handler};
    if (register_kprobe(&probes[i]) < 0) {
      probes[i].addr = NULL;
    }
  }
  worked = probed_pointer(4) == 4;
  msleep(100);  // for the kernel to turn breakpoints into jumps
  worked = worked && probed_pointer(4) == 4 && hits > 0;
  for (i = 0; i < MOST_PROBES; i += stride) {
    if (probes[i].addr) {
      unregister_kprobe(&probes[i]);
    }
  }
  return worked;
}

static noinline int replacement(int value) {
  return 4242;
}

static void notrace redirect(unsigned long ip, unsigned long parent, struct ftrace_ops* ops,
                             struct ftrace_regs* regs) {
  ftrace_get_regs(regs)->ip = (unsigned long)replacement;
}

// As a live patch does it.
static bool redirection_works(void) {
  static struct ftrace_ops ops = {.func = redirect,
                                  .flags = FTRACE_OPS_FL_SAVE_REGS | FTRACE_OPS_FL_IPMODIFY};
  bool worked;

  if (ftrace_set_filter_ip(&ops, (unsigned long)leaf, 0, 0) || register_ftrace_function(&ops)) {
    return false;
  }
  worked = pointer(1) == 4242;
  unregister_ftrace_function(&ops);
  return worked;
}

static bool bpf_works(void) {
  struct sock_filter code[] = {BPF_STMT(BPF_LD | BPF_IMM, 40), BPF_STMT(BPF_ALU | BPF_ADD, 2),
                               BPF_STMT(BPF_RET | BPF_A, 0)};
  struct sock_fprog_kern source = {.len = ARRAY_SIZE(code), .filter = code};
  struct bpf_prog* program;
  bool worked;

  if (bpf_prog_create(&program, &source)) {
    return false;
  }
  worked = bpf_prog_run_pin_on_cpu(program, NULL) == 42;
  bpf_prog_destroy(program);
  return worked;
}

static void send_nmi_to_self(void) {
  apic->icr_write(APIC_DM_NMI, apic->read(APIC_ID) >> 24);
}

static int on_nmi(unsigned int type, struct pt_regs* regs) {
  u64 value;

  // The fault's IRET lets the second NMI in while the first is being handled.
  if (++hits == 1) {
    send_nmi_to_self();
    rdmsrl_safe(NO_SUCH_MSR, &value);
  }
  return NMI_HANDLED;
}

static bool nested_nmi_works(void) {
  hits = 0;
  register_nmi_handler(NMI_LOCAL, on_nmi, 0, KBUILD_MODNAME);
  preempt_disable();
  send_nmi_to_self();
  udelay(100);
  preempt_enable();
  unregister_nmi_handler(NMI_LOCAL, KBUILD_MODNAME);
  return hits == 2;
}

static void report(const char* what, bool worked) {
  pr_info("cfi_honest: %s %s\n", what, worked ? "worked" : "FAILED");
}

static int __init cfi_honest_init(void) {
  u64 value;

  BUG_ON(oops);
  report("BPF", bpf_works());
  if (only_bpf) {
    return 0;
  }
  sync_core();
  report("fix-up", rdmsrl_safe(NO_SUCH_MSR, &value) < 0 && probed_pointer(1) == 1);
  report("warning", WARN_ON(pointer(0) == 1));
  report("stepping kprobes", probes_work(after, 1));
  report("optimised kprobes", probes_work(NULL, 7));
  report("redirection", redirection_works());
  report("nested NMI", nested_nmi_works());
  return 0;
}
module_init(cfi_honest_init);

static void __exit cfi_honest_exit(void) {}
module_exit(cfi_honest_exit);

MODULE_DESCRIPTION("sva-emu test: honest breaks of call and return pairing");
MODULE_LICENSE("GPL");
