// A fuzz target: one reader of hostile bytes, and valid inputs to start from.
#pragma once

#include <filesystem>
#include <string_view>
#include <vector>

#include "emulator/bytes.h"

namespace fuzz {

using emulator::Bytes;
using emulator::ByteView;
using Seeds = std::vector<Bytes>;

struct Target {
  std::string_view name;
  // For `make check`, where each target gets about a second.
  unsigned runs;
  Seeds (*seeds)();
  // Whether the input got all the way in, as each seed must. InputError and BadLog count as false,
  // and any other exception is a finding.
  bool (*take)(ByteView input);
};

std::vector<Target> symbol_targets();
std::vector<Target> image_targets();
std::vector<Target> device_targets();
std::vector<Target> text_targets();
std::vector<Target> log_targets();

// The running target's own folder, which starts empty.
const std::filesystem::path& work_folder();
// A file there that holds these bytes, until the next call.
std::filesystem::path as_file(ByteView contents);
Bytes contents_of(const std::filesystem::path& file);
Bytes copy_of(std::string_view text);

}  // namespace fuzz
