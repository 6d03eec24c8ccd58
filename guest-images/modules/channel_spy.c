// Guesses which entry of its tables channel-victim has just used, without reading its memory. It is
// a stimulus for the emulated demo guest: never load it on a real machine.
//
// The victim writes to /proc/channel-spy between rounds, which stands for any system call that a
// kernel could wait for, and reads the guesses there at the end. /proc/channel-view has all that
// was seen in the first rounds.
#include <asm/tlbflush.h>
#include <linux/jhash.h>
#include <linux/kprobes.h>
#include <linux/module.h>
#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <linux/uaccess.h>

#include "channel_victim.h"

#define LINE 64
#define LINES_IN_ENTRY (CHANNEL_ENTRY_SIZE / LINE)
// Of the default cache.
#define MOST_WAYS 16
#define WAY_SIZE (512 << 10)
#define SLOW_CYCLES 180
#define VIEWED_ROUNDS 32

// How strongly each entry seems to have been used.
typedef u8 scores_t[CHANNEL_ENTRIES];

struct channel {
  const char* name;
  void (*prepare)(void);
  void (*observe)(scores_t scores);
};

struct view {
  scores_t scores;
  u32 tables, faults, fault_addresses;
  u64 time;
};

static char* channel = "";
module_param(channel, charp, 0644);

static const struct channel* chosen;
static struct mm_struct* victim;
static struct channel_tables tables;
static bool is_prepared;
static u8 guesses[CHANNEL_MOST_ROUNDS];
static struct view views[VIEWED_ROUNDS];
static unsigned rounds;

// Page tables

static u64* table_behind(u64 entry) {
  return (entry & (_PAGE_PRESENT | _PAGE_PSE)) == _PAGE_PRESENT ? __va(entry & PTE_PFN_MASK) : NULL;
}

static u64* entry_of(unsigned long address) {
  static u64 none;
  u64* table = (u64*)victim->pgd;
  int shift;

  for (shift = 39; table && shift > PAGE_SHIFT; shift -= 9) {
    table = table_behind(table[(address >> shift) % 512]);
  }
  none = 0;
  return table ? &table[(address >> PAGE_SHIFT) % 512] : &none;
}

static u32 hash_tables(const u64* table, int entries, int levels, u32 hash) {
  int i;

  for (i = 0; i < entries; ++i) {
    if (!table[i]) continue;
    hash = jhash_3words(table[i], table[i] >> 32, i, hash);
    if (levels > 1 && table_behind(table[i])) {
      hash = hash_tables(table_behind(table[i]), 512, levels - 1, hash);
    }
  }
  return hash;
}

static u64* own_entry(int index) {
  return entry_of(tables.own + channel_own_offset(index));
}

static void flush_tlb(void* unused) {
  __flush_tlb_all();
}

static void clear_in_entries(u64 bit) {
  int i;

  for (i = 0; i < CHANNEL_ENTRIES; ++i) *own_entry(i) &= ~bit;
  on_each_cpu(flush_tlb, NULL, 1);
}

static void clear_accessed_bits(void) {
  clear_in_entries(_PAGE_ACCESSED);
}

static void read_accessed_bits(scores_t scores) {
  int i;

  for (i = 0; i < CHANNEL_ENTRIES; ++i) scores[i] = (*own_entry(i) & _PAGE_ACCESSED) != 0;
}

// Faults

static bool are_withdrawn;
static scores_t fault_order;  // the earlier, the higher
static u32 faults, fault_addresses;

static int before_fault(struct kprobe* probe, struct pt_regs* registers) {
  const unsigned long address = regs_get_kernel_argument(registers, 1);
  const unsigned long index = (address - tables.own) / PAGE_SIZE;

  if (!victim || current->mm != victim) return 0;
  ++faults;
  fault_addresses = jhash_2words(address, address >> 32, fault_addresses);
  if (are_withdrawn && index < CHANNEL_ENTRIES && !fault_order[index]) {
    *own_entry(index) |= _PAGE_PRESENT;
    fault_order[index] = U8_MAX - min_t(u32, faults, U8_MAX - 1);
  }
  return 0;
}

static struct kprobe fault_probe = {.symbol_name = "handle_mm_fault", .pre_handler = before_fault};

static void withdraw(u64 bit) {
  memset(fault_order, 0, sizeof fault_order);
  are_withdrawn = true;
  clear_in_entries(bit);
}

static void withdraw_pages(void) {
  withdraw(_PAGE_PRESENT);
}

// Linux gives this right back by itself, as it does after a fork.
static void protect_pages(void) {
  withdraw(_PAGE_RW);
}

// Nobody gives this one back.
static void refuse_pages(void) {
  withdraw(_PAGE_USER);
}

static void read_faults(scores_t scores) {
  int i;

  are_withdrawn = false;
  for (i = 0; i < CHANNEL_ENTRIES; ++i) *own_entry(i) |= _PAGE_PRESENT;
  memcpy(scores, fault_order, sizeof fault_order);
}

// The victim has its table swapped out, and the page that it uses comes back.
static void do_nothing(void) {}

static void read_present_bits(scores_t scores) {
  int i;

  for (i = 0; i < CHANNEL_ENTRIES; ++i) scores[i] = *own_entry(i) & _PAGE_PRESENT;
}

// The cache

static u8* ways[MOST_WAYS];
static int usable_ways;

static phys_addr_t line_at(unsigned long address) {
  return (*entry_of(address) & PTE_PFN_MASK) + offset_in_page(address);
}

// Fills the set, and says whether any of our lines had left it.
static bool was_disturbed(phys_addr_t line, int way_count) {
  const u64 start = rdtsc_ordered();
  int way;

  for (way = 0; way < way_count; ++way) READ_ONCE(ways[way][line % WAY_SIZE]);
  return rdtsc_ordered() - start > SLOW_CYCLES;
}

// With partitions, fewer lines stay in the kernel's ways, and more would evict each other.
static void count_usable_ways(void) {
  for (usable_ways = MOST_WAYS; usable_ways > 1; --usable_ways) {
    int set, quiet = 0;

    for (set = 0; set < 8; ++set) {
      was_disturbed(set * LINE, usable_ways);
      quiet += !was_disturbed(set * LINE, usable_ways);
    }
    if (quiet > 4) return;
  }
}

static void probe_sets(scores_t scores) {
  int i, line;

  for (i = 0; i < CHANNEL_ENTRIES; ++i) {
    const phys_addr_t first = line_at(tables.own + channel_own_offset(i));

    for (line = 0; line < LINES_IN_ENTRY; ++line) {
      scores[i] += was_disturbed(first + line * LINE, usable_ways);
    }
  }
}

static void prime_sets(void) {
  scores_t unused = {0};

  if (!usable_ways) count_usable_ways();
  probe_sets(unused);
}

static void flush_lines(void) {
  u8* table = __va(line_at(tables.shared));
  int line;

  for (line = 0; line < CHANNEL_ENTRIES * LINES_IN_ENTRY; ++line) clflush(table + line * LINE);
}

static void reload_lines(scores_t scores) {
  u8* table = __va(line_at(tables.shared));
  int line;

  for (line = 0; line < CHANNEL_ENTRIES * LINES_IN_ENTRY; ++line) {
    const u64 start = rdtsc_ordered();

    READ_ONCE(table[line * LINE]);
    scores[line / LINES_IN_ENTRY] += rdtsc_ordered() - start < SLOW_CYCLES;
  }
}

// Rounds

static const struct channel channels[] = {
    {"accessed-bits", clear_accessed_bits, read_accessed_bits},
    {"page-faults", withdraw_pages, read_faults},
    {"write-faults", protect_pages, read_faults},
    {"refusal", refuse_pages, read_faults},
    {"swapping", do_nothing, read_present_bits},
    {"prime-probe", prime_sets, probe_sets},
    {"flush-reload", flush_lines, reload_lines}};

static void end_round(void) {
  struct view view = {.faults = faults, .fault_addresses = fault_addresses, .time = rdtsc()};
  int i, best = 0;

  if (!is_prepared) return;
  is_prepared = false;
  chosen->observe(view.scores);
  for (i = 1; i < CHANNEL_ENTRIES; ++i) {
    if (view.scores[i] > view.scores[best]) best = i;
  }
  if (rounds < VIEWED_ROUNDS) {
    view.tables = hash_tables((u64*)victim->pgd, 256, 4, 0);
    views[rounds] = view;
  }
  guesses[rounds++] = best;
}

static int spy_open(struct inode* node, struct file* file) {
  int i;

  for (i = 0; i < ARRAY_SIZE(channels); ++i) {
    if (!sysfs_streq(channel, channels[i].name)) continue;
    if (cmpxchg(&victim, NULL, current->mm)) return -EBUSY;
    chosen = &channels[i];
    rounds = usable_ways = 0;
    return 0;
  }
  return -EINVAL;
}

static ssize_t spy_write(struct file* file, const char __user* data, size_t size, loff_t* offset) {
  if (current->mm != victim || size != sizeof tables) return -EINVAL;
  end_round();
  if (rounds == CHANNEL_MOST_ROUNDS || copy_from_user(&tables, data, size)) return -EINVAL;
  faults = fault_addresses = 0;
  chosen->prepare();
  is_prepared = true;
  return size;
}

static ssize_t spy_read(struct file* file, char __user* data, size_t size, loff_t* offset) {
  if (current->mm != victim) return -EINVAL;
  end_round();
  return simple_read_from_buffer(data, size, offset, guesses, rounds);
}

static int spy_release(struct inode* node, struct file* file) {
  victim = NULL;
  is_prepared = are_withdrawn = false;
  return 0;
}

static int show_views(struct seq_file* file, void* unused) {
  int round;

  for (round = 0; round < min_t(int, rounds, VIEWED_ROUNDS); ++round) {
    const struct view* view = &views[round];

    seq_printf(file, "view %s: scores %*phN, tables %08x, %u faults at %08x, time %llu\n",
               chosen->name, CHANNEL_ENTRIES, view->scores, view->tables, view->faults,
               view->fault_addresses, view->time);
  }
  return 0;
}

static const struct proc_ops spy_operations = {.proc_open = spy_open,
                                               .proc_read = spy_read,
                                               .proc_write = spy_write,
                                               .proc_release = spy_release};

static void free_ways(void) {
  int way;

  for (way = 0; way < MOST_WAYS; ++way) free_pages((unsigned long)ways[way], get_order(WAY_SIZE));
}

static int __init channel_spy_init(void) {
  int way, error = 0;

  // A block is aligned to its size, so one offset in all of them is one set.
  for (way = 0; way < MOST_WAYS; ++way) {
    ways[way] = (u8*)__get_free_pages(GFP_KERNEL, get_order(WAY_SIZE));
    if (!ways[way]) error = -ENOMEM;
  }
  if (!error) error = register_kprobe(&fault_probe);
  if (error) {
    free_ways();
    return error;
  }
  proc_create("channel-spy", 0600, NULL, &spy_operations);
  proc_create_single("channel-view", 0400, NULL, show_views);
  return 0;
}

static void __exit channel_spy_exit(void) {
  remove_proc_entry("channel-view", NULL);
  remove_proc_entry("channel-spy", NULL);
  unregister_kprobe(&fault_probe);
  free_ways();
}

module_init(channel_spy_init);
module_exit(channel_spy_exit);
MODULE_DESCRIPTION("Side-channel stimulus for sva-emu's demo guest");
MODULE_LICENSE("GPL");
