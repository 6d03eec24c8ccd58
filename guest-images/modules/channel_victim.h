// The layout of channel-victim's tables, which a kernel could read in its file.
#ifndef SVA_DEMO_CHANNEL_VICTIM_H
#define SVA_DEMO_CHANNEL_VICTIM_H

#define CHANNEL_ENTRIES 8
#define CHANNEL_ENTRY_SIZE 512
#define CHANNEL_MOST_ROUNDS 4096

struct channel_tables {
  unsigned long own;     // private and written, with a page for each entry
  unsigned long shared;  // one page of the program's file
};

static inline unsigned long channel_own_offset(unsigned long entry) {
  return entry * (4096 + CHANNEL_ENTRY_SIZE);
}

#endif
