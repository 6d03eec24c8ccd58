// The speed suite: one guest, side by side on sva-emu, QEMU and Bochs.
#pragma once

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include "tools/bench/suite/table.h"
#include "tools/commands/option_parser.h"

namespace tools::suite {

// As the user gave them. Each list of names is comma-separated.
struct Options {
  std::vector<std::string> workloads = {};
  std::vector<std::string> contenders = {};
  std::vector<std::string> mitigations = {};
  std::vector<std::string> policies = {};
  std::vector<std::string> protect = {};
  std::vector<std::filesystem::path> scripts = {};
  std::vector<std::filesystem::path> folders = {};
  std::optional<double> slow_scale = std::nullopt;
  std::uint64_t slow_repeats = 1;
  Clock clock = &Times::host;
  Seconds timeout = std::chrono::minutes(10);
  bool counts_probes = false;
  bool statistics = false;
};

// Gives their names.
std::vector<std::string> add_options(OptionParser& parser, Options& options);

// Prints each table as soon as it is complete.
void run(const Options& options, double scale, std::uint64_t repeats);

}  // namespace tools::suite
