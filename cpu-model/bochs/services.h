// Stands in for the rest of Bochs's PC: the timers, memory and devices that its processor calls.
#pragma once

#include "cpu-model/bochs/parameters.h"

class BX_CPU_C;

struct BochsSystem {
  static constexpr bool kill_bochs_request = false;

  static Bit64u time_ticks();
  // Bochs's processor asks only for one-shot timers that start inactive.
  static int register_timer_ticks(void* owner, void (*expired)(void*), Bit64u ticks,
                                  bool continuous, bool active, const char* name);
  static void activate_timer_ticks(int timer, Bit64u ticks, bool continuous);
  static void deactivate_timer(int timer);
  static void Reset(unsigned type);
  // For MONITOR, which no model offers.
  static void invlpg(bx_address /*address*/) {}
};
inline constexpr BochsSystem bx_pc_system;

struct BochsMemory {
  static void readPhysicalPage(BX_CPU_C* cpu, bx_phy_address address, unsigned size, void* data);
  static void writePhysicalPage(BX_CPU_C* cpu, bx_phy_address address, unsigned size, void* data);
};
inline constexpr BochsMemory bx_mem;

struct BochsDevices {
  static Bit32u inp(Bit16u port, unsigned size);
  static void outp(Bit16u port, Bit32u value, unsigned size);
};
inline constexpr BochsDevices bx_devices;

Bit8u DEV_pic_iac();
void DEV_ioapic_receive_eoi(Bit8u vector);

// This PC has no A20 gate and no FERR# line, its devices never hold the bus, and time is not the
// processor's to move.
#define A20ADDR(address) (address)
#define BX_GET_ENABLE_A20() true
#define BX_HRQ false
#define BX_TICKN(ticks)
#define DEV_dma_raise_hlda()
#define DEV_pic_raise_irq(line)
