// Turns a run's settings into what a log or a snapshot keeps of them, and back. Every failure
// throws InputError.
#pragma once

#include <filesystem>
#include <optional>

#include "emulator/store/records.h"
#include "tools/run/images.h"
#include "tools/run/settings.h"

namespace tools {

using emulator::store::Recipe;

// Reads the files that the settings name.
Recipe recipe_of(RunSettings settings);
// Only what a replay may add: the policies and the symbols.
Recipe recipe_of_observers(RunSettings settings);
// A pipe can be read only once, so it is replaced by a copy.
void copy_pipes(RunSettings& settings);

// Refuses an image that has changed, and a recipe for another revision of the machine or of a
// policy that could deny. With `run`, the holder is a log, and disks are as that run found them.
RunSettings settings_of(const Recipe& recipe, const Whereabouts& where,
                        std::optional<emulator::store::RunId> run = std::nullopt);
// Adds the symbols to `settings`, and gives the policies.
std::vector<PolicyChoice> observers_of(const Recipe& recipe, const Whereabouts& where,
                                       RunSettings& settings);

}  // namespace tools
