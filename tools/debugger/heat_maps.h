// The heat maps of `sva-emu report`: tables of counts that guests print, such as what an attacker
// guessed against what was secret.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace tools::debugger {

struct HeatMap {
  std::string title;
  std::vector<std::vector<std::uint32_t>> rows;  // of one length
};

struct RunsHeatMaps {
  std::int64_t run = 0;
  std::string policies;
  std::vector<HeatMap> maps;
};

// Each is a line "heat map: TITLE", and then a line for each row: "|" and its counts. What does not
// fit that, or is too large to draw, is passed over.
std::vector<HeatMap> heat_maps_in(std::string_view console);

// A section with a row for each title, and in it that map of each run. Empty if there is none.
std::string heat_map_section(std::span<const RunsHeatMaps> runs);

}  // namespace tools::debugger
