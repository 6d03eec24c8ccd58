// The page of `sva-emu report`: one file, with no script and nothing to fetch.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "emulator/store/log_reader.h"
#include "tools/debugger/document.h"
#include "tools/debugger/heat_maps.h"

namespace tools::debugger {

struct RunReport {
  emulator::store::LoggedRun run;
  std::vector<emulator::store::LoggedViolation> violations = {};
  std::map<std::string, cpu::Steps> armed = {};
  std::vector<emulator::store::Unarmed> unarmed = {};
  std::vector<emulator::store::Relaxation> relaxations = {};
  std::vector<cpu::Steps> inputs = {};
  std::map<emulator::store::ViolationId, Document> explanations = {};
  std::string why_not_replayed = {};
  std::vector<HeatMap> heat_maps = {};
};

std::string report_page(const std::string& log, std::span<const RunReport> runs);

}  // namespace tools::debugger
