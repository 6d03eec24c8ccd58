// The log's format: its tables, its versions, and how a file is recognised. Private to the store.
#pragma once

#include <filesystem>
#include <memory>
#include <span>

#include "emulator/store/database.h"

namespace emulator::store {

// In one row of replaced_blocks, before compression.
inline constexpr std::size_t kMostReplacedBytes = std::size_t{1} << 20;

// SQL scripts: entry N takes a log from version N to N + 1, where version 0 is an empty file.
using Migrations = std::span<const char* const>;
Migrations released_migrations();

// Creates or migrates the log, all or nothing.
std::unique_ptr<Database> open_to_write(const std::filesystem::path& file,
                                        Migrations migrations = released_migrations());
// Never migrates, and needs no permission to write.
std::unique_ptr<Database> open_to_read(const std::filesystem::path& file);

}  // namespace emulator::store
