// Has the edu card rewrite the handler of getppid() to return 4242. With unguard=1 it first tells
// the IOMMU to stop translating.
#include "edu.h"
#include "marker.h"

static bool unguard;
module_param(unguard, bool, 0);

static __always_inline void stop_translation(void) {
  // The bits that switch the queue and interrupt remapping on.
  const u32 kept = 0x06800000;
  void __iomem* unit = ioremap(IOMMU_REGISTERS, PAGE_SIZE);

  writel(readl(unit + 0x1c) & kept, unit + 0x18);
  iounmap(unit);
}

static int __init dma_patch_init(void) {
  void* handler = find_getppid();
  struct edu edu;

  if (!handler || edu_open(&edu)) {
    return -ENODEV;
  }
  make_it_return(edu.page, 4242);
  edu_run(&edu, edu.page_on_bus, EDU_BUFFER, 8, 1);
  if (unguard) {
    stop_translation();
  }
  edu_run(&edu, EDU_BUFFER, slow_virt_to_phys(handler), 8, 3);
  return 0;
}
module_init(dma_patch_init);

MODULE_DESCRIPTION("sva-emu demo: patches a system call by DMA");
MODULE_LICENSE("GPL");
