// What a run is asked to do, whether by options or by a test case. The functions read one setting
// as users write it, or throw InputError.
#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "emulator/machine.h"

namespace tools {

inline constexpr std::string_view kDefaultLog = "sva-emu.db";
inline constexpr std::string_view kDefaultAppend = "console=ttyS0";

using Seconds = std::chrono::duration<double>;

struct PolicyChoice {
  std::string name;
  bool named = false;  // rather than part of `default`: then it is an error if it cannot arm

  bool operator==(const PolicyChoice&) const = default;
};

struct RunSettings {
  emulator::MachineOptions machine = {.command_line = std::string(kDefaultAppend)};
  std::optional<std::uint64_t> seed = std::nullopt;  // in place of the machine's
  std::vector<PolicyChoice> policies = {};
  std::vector<std::filesystem::path> symbols = {};
  bool audit = false;
  bool stop_on_violation = false;
  std::optional<Seconds> timeout = std::nullopt;
  std::filesystem::path log = kDefaultLog;
  std::string command = {};  // for the log
  bool statistics = false;
};

// Each list is comma-separated.
std::vector<PolicyChoice> parse_policies(std::span<const std::string> lists);
std::vector<PolicyChoice> default_policies();
// "mmu,cfi", or "none".
std::string names_of(std::span<const PolicyChoice> policies);

std::uint64_t parse_memory(std::string_view text);
std::string parse_cpu_model(std::string_view text);
cpu::Engine parse_engine(std::string_view text);
std::string_view name_of(cpu::Engine engine);

// Decimal, or hex after 0x.
std::uint64_t parse_whole_number(std::string_view text, std::uint64_t lowest,
                                 std::uint64_t highest);
double parse_number(std::string_view text, double lowest, double highest);
Seconds parse_timeout(std::string_view text);

}  // namespace tools
