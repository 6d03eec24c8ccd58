// Unpatched Bochs cannot load a kernel, so it boots the guest from a disk that is made for it.
#pragma once

#include <filesystem>

#include "tools/bench/suite/guest.h"
#include "tools/bench/suite/host_process.h"

namespace tools::suite {

std::filesystem::path bochs_program();
Launch launch_bochs(const Guest& guest, const std::filesystem::path& folder);

}  // namespace tools::suite
