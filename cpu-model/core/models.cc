#include "cpu-model/core/models.h"

#include <algorithm>
#include <array>
#include <bit>

#include "cpu-model/bochs/bochs_cpu.h"
#include "cpu/cpuid.h"

namespace cpu {
namespace {

enum BochsModel : std::uint8_t {
#define bx_define_cpudb(model) model,
#include "cpu-model/bochs/models.def"
#undef bx_define_cpudb
};

// MONITOR would need a watch of its own on memory, and a guest that lacks it simply halts.
constexpr std::array kModels = {
    Model{"haswell", corei7_haswell_4770, "mwait"},
    Model{"broadwell", broadwell_ult, "mwait"},
    Model{"skylake", corei7_skylake_x, "mwait xsavec xsaves avx512 avx512dq avx512cd avx512bw"},
};

struct PlainMsrs {
  std::uint32_t first, last;
  std::uint64_t value = 0;
};

// Guests count on these from the model number or from CPUID, and are not ready for a fault.
constexpr auto kPlainMsrs = std::to_array<PlainMsrs>({
    {0x000, 0x001},  // the Pentium's machine checks
    {0x017, 0x017},  // platform
    {0x02a, 0x02a},  // power-on configuration
    {0x034, 0x035},  // counts of SMIs and of cores
    {0x079, 0x079},  // microcode update
    // A microcode newer than any real one, or guests turn off features for errata.
    {0x08b, 0x08b, std::uint64_t{0x1000'0000} << 32},
    {0x0c1, 0x0c8},     // performance counters
    {0x0ce, 0x0ce},     // platform information
    {0x0e2, 0x0e2},     // sleep states
    {0x0e7, 0x0e8},     // actual and greatest frequency
    {0x179, 0x17a},     // machine checks, with no banks
    {0x186, 0x18d},     // performance events
    {0x198, 0x19d},     // speed and thermal control
    {0x1a0, 0x1a0, 1},  // miscellaneous features: fast strings
    {0x1a2, 0x1a2},     // temperature target
    {0x1ad, 0x1ad},     // turbo ratios
    {0x1b0, 0x1b2},     // energy bias, and the package's thermal control
    {0x1c8, 0x1c9},     // branch records
    {0x1d9, 0x1d9},     // debug control
    {0x1dd, 0x1de},     // the last exception's branch
    {0x1fc, 0x1fc},     // power control
    {0x309, 0x30b},     // fixed performance counters
    {0x345, 0x345},     // performance capabilities
    {0x38d, 0x390},     // global performance control
    {0x3f1, 0x3f1},     // event sampling
    {0x600, 0x600},     // debug store
});

constexpr std::uint32_t kFeatureLeaf = 0x01;
constexpr std::uint32_t kCacheLeaf = 0x04;
constexpr std::uint32_t kPowerManagementLeaf = 0x06;
constexpr std::uint32_t kPerformanceCounterLeaf = 0x0a;
constexpr std::uint32_t kTopologyLeaf = 0x0b;
constexpr std::uint32_t kTscLeaf = 0x15;
constexpr std::uint32_t kFrequencyLeaf = 0x16;
constexpr std::uint32_t kHypervisorLeaf = 0x4000'0000;
constexpr std::uint32_t kHypervisorTimingLeaf = 0x4000'0010;
constexpr std::uint32_t kLastHypervisorLeaf = 0x4fff'ffff;

void amend_features(cpuid_function_t& leaf) {
  // Bochs advertises these, but has nothing behind them.
  constexpr std::uint32_t kSpeedStep = 1U << 7, kSecondThermalMonitor = 1U << 8;
  constexpr std::uint32_t kClockControl = 1U << 22, kThermalMonitor = 1U << 29;
  // Only under a hypervisor does FreeBSD keep its screen in text mode.
  constexpr std::uint32_t kHypervisorPresent = 1U << 31;
  leaf.ecx = (leaf.ecx & ~(kSpeedStep | kSecondThermalMonitor)) | kHypervisorPresent;
  leaf.edx &= ~(kClockControl | kThermalMonitor);
}

cpuid_function_t hypervisor_leaf() {
  constexpr auto kName =
      std::bit_cast<std::array<std::uint32_t, 3>>(std::array<char, 12>{"sva-emu"});
  return {kHypervisorTimingLeaf, kName[0], kName[1], kName[2]};
}

// Each CPU is a core of the one package, with private caches but for the third level.
void share_caches(unsigned cpu_count, cpuid_function_t& leaf) {
  if (leaf.eax == 0) return;
  const std::uint32_t last_core = std::bit_ceil(cpu_count) - 1;
  const bool shared = (leaf.eax >> 5 & 7) == 3;
  leaf.eax = (leaf.eax & 0x3fff) | (shared ? last_core << 14 : 0) | last_core << 26;
}

}  // namespace

std::span<const Model> models() {
  return kModels;
}

void amend_cpuid(std::uint32_t leaf_number, unsigned cpu_count, cpuid_function_t& leaf) {
  constexpr std::uint32_t kAlwaysRunningApicTimer = 1U << 2;
  constexpr std::uint32_t kMegahertz = 1000;
  switch (leaf_number) {
    case 0:
      leaf.eax = std::max(leaf.eax, kFrequencyLeaf);
      break;
    case kFeatureLeaf:
      amend_features(leaf);
      break;
    case kCacheLeaf:
      share_caches(cpu_count, leaf);
      break;
    // Bochs spends a bit of the APIC's id on a level of one member, so cores look like threads.
    case kTopologyLeaf:
      if (leaf.ebx == 1) leaf.eax = 0;
      break;
    // Bochs advertises thermal control and performance counters, but has neither.
    case kPowerManagementLeaf:
      leaf = {kAlwaysRunningApicTimer, 0, 0, 0};
      break;
    case kPerformanceCounterLeaf:
    case 0x0e ... kTscLeaf - 1:
      leaf = {};
      break;
    // The true rate of virtual time, so that guests need not calibrate.
    case kTscLeaf:
      leaf = {1, 1, kMegahertz * 1'000'000, 0};
      break;
    case kFrequencyLeaf:
      leaf = {kMegahertz, kMegahertz, kMegahertz, 0};
      break;
    case kHypervisorLeaf:
      leaf = hypervisor_leaf();
      break;
    // The TSC and the APIC's bus, in kilohertz.
    case kHypervisorTimingLeaf:
      leaf = {kMegahertz * 1000, kMegahertz * 1000, 0, 0};
      break;
    case kHypervisorLeaf + 1 ... kHypervisorTimingLeaf - 1:
    case kHypervisorTimingLeaf + 1 ... kLastHypervisorLeaf:
      leaf = {};
      break;
    default:
      break;
  }
}

std::optional<std::uint64_t> plain_msr(std::uint32_t index) {
  for (const PlainMsrs& range : kPlainMsrs) {
    if (index >= range.first && index <= range.last) return range.value;
  }
  return std::nullopt;
}

}  // namespace cpu
