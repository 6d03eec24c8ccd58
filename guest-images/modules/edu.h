// Drives the edu card for the DMA demos, and edits its tables in the IOMMU behind the kernel's
// back. They are stimuli for the emulated demo guest: never load one on a real machine.
#ifndef SVA_DEMO_EDU_H
#define SVA_DEMO_EDU_H

#include <linux/dma-mapping.h>
#include <linux/io.h>
#include <linux/pci.h>

#define EDU_BUFFER 0x40000
#define IOMMU_REGISTERS 0xfed90000
#define IOMMU_FRAME_BITS GENMASK_ULL(47, 12)
#define IOMMU_READ_AND_WRITE 3

struct edu {
  struct pci_dev* pci;
  void __iomem* registers;
  void* page;  // for the card and the processor alike
  dma_addr_t page_on_bus;
};

static inline int edu_open(struct edu* edu) {
  edu->pci = pci_get_device(0x1234, 0x11e8, NULL);
  if (!edu->pci || pci_enable_device(edu->pci)) {
    return -ENODEV;
  }
  pci_set_master(edu->pci);
  edu->registers = pci_iomap(edu->pci, 0, PAGE_SIZE);
  edu->page = dma_alloc_coherent(&edu->pci->dev, PAGE_SIZE, &edu->page_on_bus, GFP_KERNEL);
  return edu->registers && edu->page ? 0 : -ENOMEM;
}

static __always_inline void edu_run(struct edu* edu, u64 from, u64 to, u64 size, u32 command) {
  writeq(from, edu->registers + 0x80);
  writeq(to, edu->registers + 0x88);
  writeq(size, edu->registers + 0x90);
  writel(command, edu->registers + 0x98);
  while (readl(edu->registers + 0x98) & 1) {
    cpu_relax();
  }
}

// From one bus address to another, by way of the card's buffer.
static __always_inline void edu_copy(struct edu* edu, u64 from, u64 to, u64 size) {
  edu_run(edu, from, EDU_BUFFER, size, 1);
  edu_run(edu, EDU_BUFFER, to, size, 3);
}

// The entry of this level (1 maps 4 KiB) on the way to a bus address. The tables above must exist.
static inline u64* edu_iommu_entry(struct edu* edu, u64 address, int level) {
  void __iomem* unit = ioremap(IOMMU_REGISTERS, PAGE_SIZE);
  u64* root = phys_to_virt(readq(unit + 0x20) & IOMMU_FRAME_BITS);
  u64* contexts = phys_to_virt(root[0] & IOMMU_FRAME_BITS);
  u64* entry = &contexts[2 * edu->pci->devfn];
  int at;

  iounmap(unit);
  for (at = (entry[1] & 7) + 2; at >= level; --at) {
    entry = (u64*)phys_to_virt(*entry & IOMMU_FRAME_BITS) + (address >> (3 + 9 * at) & 511);
  }
  return entry;
}

#endif
