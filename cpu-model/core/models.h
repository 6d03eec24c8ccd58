// The processor models that we offer, and where their CPUID differs from Bochs's.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

struct cpuid_function_t;

namespace cpu {

struct Model {
  std::string_view name;
  unsigned bochs_index;
  const char* hidden_features;  // by Bochs's names
};

std::span<const Model> models();

void amend_cpuid(std::uint32_t leaf_number, unsigned cpu_count, cpuid_function_t& leaf);
// The value of a model-specific register that these processors have and Bochs lacks. Writes to it
// are ignored.
std::optional<std::uint64_t> plain_msr(std::uint32_t index);

}  // namespace cpu
