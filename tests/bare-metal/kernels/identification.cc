// CPUID tells the truth: about the rates of the clocks, and about features that we hide.
#include "tests/bare-metal/library/cpus.h"
#include "tests/bare-metal/library/report.h"
#include "tests/bare-metal/library/snippet.h"

SNIPPET(count_down, "2: dec rcx; jnz 2b; ret");
SNIPPET(load_cr4, "mov cr4, rdi; ret");
SNIPPET(read_key_rights, "rdpkru; ret");
SNIPPET(write_key_rights, "wrpkru; ret");

namespace {

constexpr u32 kHypervisorLeaf = 0x4000'0000, kTimingLeaf = 0x4000'0010;

void check_hypervisor() {
  constexpr u32 kName[] = {0x2d617673, 0x00756d65};
  const CpuidLeaf leaf = cpuid(kHypervisorLeaf);
  check(cpuid(1).ecx >> 31 == 1, "a hypervisor is present");
  check(leaf.ebx == kName[0] && leaf.ecx == kName[1] && leaf.edx == 0, "it is sva-emu");
  check_equal(leaf.eax, kTimingLeaf, "its last leaf gives the clocks");
  check_equal(cpuid(kHypervisorLeaf + 0x100).eax, 0, "there is no second hypervisor");
}

bool within_a_percent(u64 actual, u64 expected) {
  return actual * 100 > expected * 99 && actual * 100 < expected * 101;
}

// The ACPI timer has the same rate on every PC, so it is the yardstick.
void check_rates() {
  constexpr u16 kAcpiTimer = 0x608;
  constexpr u64 kAcpiHertz = 3'579'545, kApicCount = 0xfee00390;
  constexpr u32 kTsc = 0x10, kMasked = 1 << 16, kFullCount = ~0U;
  start_timer(kMasked, kFullCount);
  const u64 first_acpi = in32(kAcpiTimer), first_tsc = read_msr(kTsc);
  run(count_down, {.rcx = 100'000});
  const u64 acpi_ticks = in32(kAcpiTimer) - first_acpi;
  const u64 tsc_hertz = (read_msr(kTsc) - first_tsc) * kAcpiHertz / acpi_ticks;
  const u64 apic_hertz = (kFullCount - at<u32>(kApicCount)) * kAcpiHertz / acpi_ticks;

  const CpuidLeaf crystal = cpuid(0x15), timing = cpuid(kTimingLeaf);
  check(cpuid(0).eax >= 0x16, "the frequency leaves exist");
  check(within_a_percent(tsc_hertz, u64{crystal.ecx} * crystal.ebx / crystal.eax),
        "leaf 0x15 gives the TSC's rate");
  check(within_a_percent(apic_hertz, crystal.ecx), "and the APIC timer's");
  check(within_a_percent(tsc_hertz, u64{cpuid(0x16).eax} * 1'000'000), "leaf 0x16 agrees");
  check(within_a_percent(tsc_hertz, u64{timing.eax} * 1000) &&
            within_a_percent(apic_hertz, u64{timing.ebx} * 1000),
        "so does the hypervisor's leaf");
}

bool is_hidden(unsigned feature_bit, unsigned cr4_bit) {
  return (cpuid(7).ecx >> feature_bit & 1) == 0 &&
         run(load_cr4, {.rdi = read_cr4() | u64{1} << cr4_bit}).vector == kGeneralProtection;
}

// Bochs gets these wrong.
void check_hidden_features() {
  check(is_hidden(7, 23), "there are no shadow stacks");
  check(is_hidden(3, 22) && is_hidden(31, 24), "nor protection keys");
  check(run(read_key_rights).vector == kInvalidOpcode &&
            run(write_key_rights).vector == kInvalidOpcode,
        "nor their instructions");
  check(is_hidden(16, 12), "nor five-level paging");
  check((cpuid(1).ecx & (1 << 7 | 1 << 8)) == 0 && (cpuid(1).edx & (1 << 22 | 1 << 29)) == 0,
        "nor speed and thermal control");
}

}  // namespace

void test_main() {
  check_hypervisor();
  check_rates();
  check_hidden_features();
}
