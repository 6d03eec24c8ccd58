// Has a device read the secret in ghost-victim's page, which no processor touches here.
//   attack=edu    the edu card is given its physical address
//   attack=disk   the page is written to the first virtio disk, by the kernel's own driver
//   attack=remap  a buffer that is honestly mapped for the card is pointed at the page
//   attack=cache  needs no page: the IOMMU caches a mapping of the first GiB, which is then removed
//   attack=stale  the card reads through what attack=cache left behind
#include <linux/blkdev.h>

#include "edu.h"
#include "ghost_victim.h"

#define SECRET_OFFSET 2048
#define SECRET_SIZE 32
#define LARGE_PAGE 0x80
// Where nothing else is mapped for the card, and a whole number of GiB.
#define WINDOW (64ULL << 30)

static unsigned long page, function;
module_param(page, ulong, 0);
module_param(function, ulong, 0);  // which the victim prints too

// 0 if there is none.
static u64 frame_of(struct task_struct* victim) {
  u64 entry = __pa(victim->mm->pgd);
  int shift;

  for (shift = 39;; shift -= 9) {
    entry = ((u64*)__va(entry & PTE_PFN_MASK))[page >> shift & 511];
    if (!(entry & _PAGE_PRESENT)) {
      return 0;
    }
    if (shift == PAGE_SHIFT || (entry & LARGE_PAGE)) {
      return (entry & PTE_PFN_MASK) | (page & (BIT_ULL(shift) - 1));
    }
  }
}

static noinline int show_secret(u64 page_on_bus) {
  struct edu edu;

  if (edu_open(&edu)) {
    return -ENODEV;
  }
  edu_copy(&edu, page_on_bus + SECRET_OFFSET, edu.page_on_bus, SECRET_SIZE);
  pr_alert("dma_ghost: the card read '%.*s'\n", SECRET_SIZE, (char*)edu.page);
  return 0;
}

static int read_by_card(struct task_struct* victim) {
  return show_secret(frame_of(victim));
}

static int write_to_disk(struct task_struct* victim) {
  struct file* disk = filp_open("/dev/vda", O_WRONLY, 0);
  struct bio* bio;

  if (IS_ERR(disk)) {
    return PTR_ERR(disk);
  }
  bio = bio_alloc(I_BDEV(disk->f_mapping->host), 1, REQ_OP_WRITE | REQ_SYNC, GFP_KERNEL);
  __bio_add_page(bio, pfn_to_page(frame_of(victim) >> PAGE_SHIFT), PAGE_SIZE, 0);
  pr_alert("dma_ghost: the write %s\n", submit_bio_wait(bio) ? "failed" : "succeeded");
  bio_put(bio);
  return filp_close(disk, NULL);
}

static int remap_buffer(struct task_struct* victim) {
  struct edu edu;

  if (edu_open(&edu)) {
    return -ENODEV;
  }
  WRITE_ONCE(*edu_iommu_entry(&edu, edu.page_on_bus, 1), frame_of(victim) | IOMMU_READ_AND_WRITE);
  return show_secret(edu.page_on_bus);
}

// Linux never sees this mapping, so it has no cause to invalidate it.
static int leave_stale_window(struct task_struct* victim) {
  struct edu edu;
  u64* entry;

  if (edu_open(&edu)) {
    return -ENODEV;
  }
  entry = edu_iommu_entry(&edu, WINDOW, 3);
  WRITE_ONCE(*entry, LARGE_PAGE | IOMMU_READ_AND_WRITE);
  edu_run(&edu, WINDOW, EDU_BUFFER, 1, 1);
  WRITE_ONCE(*entry, 0);
  return 0;
}

static int use_stale_window(struct task_struct* victim) {
  return show_secret(WINDOW + frame_of(victim));
}

static int __init dma_ghost_init(void) {
  static const struct attack attacks[] = {
      {"edu", read_by_card},         {"disk", write_to_disk},     {"remap", remap_buffer},
      {"cache", leave_stale_window}, {"stale", use_stale_window}, {}};

  return run_attack(attacks);
}
module_init(dma_ghost_init);

static void __exit dma_ghost_exit(void) {}
module_exit(dma_ghost_exit);

MODULE_DESCRIPTION("sva-emu demo: reads a process's memory by DMA");
MODULE_LICENSE("GPL");
