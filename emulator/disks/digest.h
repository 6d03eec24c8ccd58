// Tells one large file from another, to catch accidents: XXH3-128 in hex, which is no defence
// against a forger. Holes cost nothing, and count as the zeros that they hold.
#pragma once

#include <cstdint>
#include <functional>
#include <span>
#include <string>

#include "emulator/disks/host_file.h"

namespace emulator {

// Gives what `compute` does. For a large file that is kept in the user's cache folder, under
// `kind`, until the file is touched.
std::string remembered(const HostFile& file, std::string_view kind,
                       const std::function<std::string()>& compute);

std::string digest_of(const HostFile& file);
// The same for contents that no one file holds. `next_data` is as on HostFile.
std::string digest_of(std::uint64_t size,
                      const std::function<std::uint64_t(std::uint64_t)>& next_data,
                      const std::function<void(std::uint64_t, std::span<std::byte>)>& read);

}  // namespace emulator
