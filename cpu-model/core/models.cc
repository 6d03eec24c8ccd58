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

constexpr std::uint32_t kFeatureLeaf = 0x01;
constexpr std::uint32_t kPowerManagementLeaf = 0x06;
constexpr std::uint32_t kPerformanceCounterLeaf = 0x0a;
constexpr std::uint32_t kTscLeaf = 0x15;
constexpr std::uint32_t kFrequencyLeaf = 0x16;
constexpr std::uint32_t kHypervisorLeaf = 0x4000'0000;
constexpr std::uint32_t kHypervisorTimingLeaf = 0x4000'0010;
constexpr std::uint32_t kLastHypervisorLeaf = 0x4fff'ffff;

cpuid_function_t hypervisor_leaf() {
  constexpr auto kName =
      std::bit_cast<std::array<std::uint32_t, 3>>(std::array<char, 12>{"sva-emu"});
  return {kHypervisorTimingLeaf, kName[0], kName[1], kName[2]};
}

}  // namespace

std::span<const Model> models() {
  return kModels;
}

void amend_cpuid(std::uint32_t leaf_number, cpuid_function_t& leaf) {
  constexpr std::uint32_t kHypervisorPresent = 1U << 31;
  constexpr std::uint32_t kAlwaysRunningApicTimer = 1U << 2;
  constexpr std::uint32_t kMegahertz = 1000;
  switch (leaf_number) {
    case 0:
      leaf.eax = std::max(leaf.eax, kFrequencyLeaf);
      break;
    // Only under a hypervisor does FreeBSD keep its screen in text mode.
    case kFeatureLeaf:
      leaf.ecx |= kHypervisorPresent;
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

std::uint64_t unknown_msr(std::uint32_t index) {
  constexpr std::uint32_t kMicrocodeRevision = 0x8b;
  constexpr std::uint32_t kMiscellaneousFeatures = 0x1a0;
  constexpr std::uint64_t kFastStrings = 1;
  // Newer than any real one, or guests turn off features for errata that we do not have.
  if (index == kMicrocodeRevision) return std::uint64_t{0x1000'0000} << 32;
  return index == kMiscellaneousFeatures ? kFastStrings : 0;
}

}  // namespace cpu
