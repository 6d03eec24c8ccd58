// Enters a VMX guest of random instructions, each time with a few fields of its VMCS spoiled.
#include "tests/bare-metal/library/vmx.h"

#include "tests/bare-metal/library/cpus.h"
#include "tests/bare-metal/library/report.h"
#include "tests/fuzz/storms/random_code.h"

SNIPPET(launch, "vmlaunch; ret");
SNIPPET(exited, "int3");

namespace {

using vmx::Field;

constexpr Field kExitReason{0x4402}, kGuestRip{0x681e}, kHostRsp{0x6c14}, kHostRip{0x6c16};

struct Setting {
  Field field;
  u64 value;
};
Setting settings[256];
u64 setting_count;

// The controls and the guest's state. Spoiling the host's would end the storm, and so would a bad
// list of MSRs for the exit.
void note_settings() {
  constexpr u64 kExitStores = 0x400e, kExitLoads = 0x4010;
  for (u64 encoding = 0; encoding < 0x7000; encoding += encoding % 0x80 == 0x7e ? 0x782 : 2) {
    u64 value;
    bool exists;
    asm volatile("vmread %0, %2" : "=r"(value), "=@cca"(exists) : "r"(encoding));
    if (!exists || encoding == kExitStores || encoding == kExitLoads) continue;
    settings[setting_count++] = {Field(encoding), value};
  }
}

void spoil_a_field() {
  constexpr Field kControls[] = {Field::kPinControls, Field::kProcessorControls,
                                 Field::kSecondaryControls, Field::kInjectedEvent};
  const Field field = any() % 2 == 0 ? any_of(kControls) : settings[any() % setting_count].field;
  const u64 flipped = vmx::read(field) ^ u64 { 1 } << any() % 32;
  const u64 values[] = {flipped, flipped, flipped, any_value(), any_device_address() & ~0xfff};
  const bool is_event = field == Field::kInjectedEvent;
  vmx::write(field, is_event ? 1U << 31 | any() % 16 << 8 | any() % 32 : any_of(values));
}

}  // namespace

void test_main() {
  constexpr u64 kInterruptsExit = 1, kPreempts = 1 << 6, kEntryFailed = 1U << 31;
  set_up_arena();
  vmx::start();
  vmx::write(Field::kPinControls, vmx::read(Field::kPinControls) | kInterruptsExit | kPreempts);
  vmx::write(Field::kPreemptionTimer, 500);
  vmx::write(kHostRsp, snippet_stack());
  vmx::write(kHostRip, address_of(exited));
  note_settings();
  const u64 vmcs = vmx::current_vmcs();
  for (u64 round = 0; round < 500; ++round) {
    if (round % kSlots == 0) write_random_code(/*privileged=*/true);
    asm volatile("vmclear [%0]; vmptrld [%0]" : : "r"(&vmcs) : "memory", "cc");
    for (u64 i = 0; i < setting_count; ++i) vmx::write(settings[i].field, settings[i].value);
    vmx::write(kGuestRip, kArena + any() % kSlots * kSlotSize);
    for (u64 count = any() % 4; count > 0; --count) spoil_a_field();
    const bool has_exited = run(launch, random_registers(/*privileged=*/true)).vector != kReturned;
    if (has_exited && (vmx::read(kExitReason) & kEntryFailed) == 0) at(kTally) = at(kTally) + 1;
  }
}
