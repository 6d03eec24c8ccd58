// A host folder as a guest gets it: an ISO 9660 volume with Rock Ridge and Joliet names.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <string_view>

#include "emulator/bytes.h"

namespace emulator {

inline constexpr std::string_view kShareLabel = "SVA_SHARE";
inline constexpr std::uint64_t kMaxShareSize = std::uint64_t{512} << 20;

using ShareImage = std::shared_ptr<const Bytes>;
using FileTest = std::function<bool(const std::filesystem::path&)>;

// The bytes follow from the names, the contents, the links' targets and which files their owner may
// execute. Links are never followed. Throws InputError.
ShareImage make_share_image(const std::filesystem::path& folder,
                            const FileTest& leave_out = nullptr);

}  // namespace emulator
