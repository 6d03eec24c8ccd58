#include "emulator/store/format.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstdint>
#include <fstream>
#include <string_view>
#include <system_error>

#include "emulator/store/log_reader.h"
#include "emulator/store/records.h"

namespace emulator::store {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kApplicationId = 0x53564145;  // "SVAE"
constexpr mode_t kOwnerOnly = 0600;                  // SQLite gives side files the same mode

// Only ever append: a released entry is never edited, and a later one keeps every earlier column.
constexpr std::array kMigrations = {R"sql(
CREATE TABLE runs (
  id INTEGER PRIMARY KEY,
  started TEXT NOT NULL,
  command TEXT NOT NULL,
  policies TEXT NOT NULL,
  seed TEXT NOT NULL,
  instructions INTEGER,
  state_digest TEXT,
  exit_reason TEXT,
  machine_revision INTEGER NOT NULL,
  full_seed TEXT NOT NULL,
  guest_start_time INTEGER NOT NULL,
  reached INTEGER NOT NULL DEFAULT 0,
  replay_of INTEGER REFERENCES runs
);
CREATE TABLE armed (
  run_id INTEGER NOT NULL REFERENCES runs,
  policy TEXT NOT NULL,
  instruction INTEGER NOT NULL
);
CREATE TABLE violations (
  id INTEGER PRIMARY KEY,
  run_id INTEGER NOT NULL REFERENCES runs,
  instruction INTEGER NOT NULL,
  cpu INTEGER NOT NULL,
  policy TEXT NOT NULL,
  rule TEXT NOT NULL,
  action TEXT NOT NULL,
  count INTEGER NOT NULL,
  rip TEXT NOT NULL,
  symbol TEXT,
  pid INTEGER,
  process TEXT,
  address TEXT,
  physical TEXT,
  detail TEXT
);
CREATE INDEX violations_by_run ON violations (run_id);
CREATE TABLE measurements (
  id INTEGER PRIMARY KEY,
  run_id INTEGER NOT NULL REFERENCES runs,
  instruction INTEGER NOT NULL,
  pid INTEGER,
  process TEXT,
  path TEXT,
  algorithm TEXT NOT NULL,
  digest TEXT NOT NULL,
  verdict TEXT NOT NULL,
  purpose TEXT,
  aggregate TEXT
);
CREATE TABLE inputs (
  id INTEGER PRIMARY KEY,
  run_id INTEGER NOT NULL REFERENCES runs,
  instruction INTEGER NOT NULL,
  time INTEGER NOT NULL,
  kind INTEGER NOT NULL,
  data BLOB NOT NULL
);
CREATE INDEX inputs_by_run ON inputs (run_id);
CREATE TABLE unarmed (
  run_id INTEGER NOT NULL REFERENCES runs,
  policy TEXT NOT NULL,
  rule TEXT,
  reason TEXT NOT NULL
);
CREATE TABLE protected (
  run_id INTEGER NOT NULL REFERENCES runs,
  instruction INTEGER NOT NULL,
  pid INTEGER,
  process TEXT,
  path TEXT,
  cause TEXT NOT NULL
);
CREATE TABLE relaxations (
  run_id INTEGER NOT NULL REFERENCES runs,
  policy TEXT NOT NULL,
  rule TEXT NOT NULL,
  kind TEXT NOT NULL,
  symbol TEXT,
  module TEXT,
  reason TEXT,
  count INTEGER
);
CREATE TABLE settings (
  run_id INTEGER NOT NULL REFERENCES runs,
  name TEXT NOT NULL,
  value BLOB NOT NULL,
  PRIMARY KEY (run_id, name)
) WITHOUT ROWID;
CREATE TABLE files (
  run_id INTEGER NOT NULL REFERENCES runs,
  name TEXT NOT NULL,
  path BLOB NOT NULL,
  digest TEXT NOT NULL,
  kept INTEGER NOT NULL,
  PRIMARY KEY (run_id, name)
) WITHOUT ROWID;
CREATE TABLE contents (
  digest TEXT NOT NULL,
  number INTEGER NOT NULL,
  piece TEXT NOT NULL REFERENCES pieces,
  PRIMARY KEY (digest, number)
) WITHOUT ROWID;
CREATE TABLE pieces (
  digest TEXT PRIMARY KEY,
  data BLOB NOT NULL
);
CREATE TABLE digests (
  run_id INTEGER NOT NULL REFERENCES runs,
  instruction INTEGER NOT NULL,
  at_end INTEGER NOT NULL,
  component TEXT NOT NULL,
  digest TEXT NOT NULL,
  PRIMARY KEY (run_id, instruction, at_end, component)
) WITHOUT ROWID;
CREATE TABLE replaced_blocks (
  id INTEGER PRIMARY KEY,
  run_id INTEGER NOT NULL REFERENCES runs,
  image BLOB NOT NULL,
  position INTEGER NOT NULL,
  data BLOB NOT NULL
);
)sql"};

struct Identity {
  std::int64_t application = 0;
  std::int64_t version = 0;
};

using Header = std::array<unsigned char, 100>;

Identity identity_of(const Header& header) {
  constexpr std::string_view kMagic = "SQLite format 3";
  if (!std::equal(kMagic.begin(), kMagic.end(), header.begin())) return {};
  const auto big_endian_at = [&](std::size_t offset) {
    std::int64_t value = 0;
    for (const unsigned char byte : std::span(header).subspan(offset, 4)) {
      value = value * 256 + byte;
    }
    return value;
  };
  return {.application = big_endian_at(68), .version = big_endian_at(60)};
}

// Asking SQLite could change a stranger's file, by rolling back its journal.
Identity identity_on_disk(Database& database) {
  Header header = {};
  database.read_header(header);
  return identity_of(header);
}

// Also sees what is still in the write-ahead log.
Identity current_identity(Database& database) {
  return {.application = database.integer("PRAGMA application_id"),
          .version = database.integer("PRAGMA user_version")};
}

void require_ours(const fs::path& file, Identity identity, Migrations migrations) {
  if (identity.application != kApplicationId || identity.version < 1) {
    throw BadLog(fmt::format("{} is not an sva-emu log", file.string()));
  }
  if (identity.version > std::ssize(migrations)) {
    throw BadLog(fmt::format("the log {} is from a newer sva-emu (format {}; this one knows {})",
                             file.string(), identity.version, migrations.size()));
  }
}

void require_regular_file(const fs::path& file) {
  std::error_code error;
  const fs::file_status status = fs::status(file, error);
  if (error) {
    throw BadLog(fmt::format("cannot open the log {}: {}", file.string(), error.message()));
  }
  if (!fs::is_regular_file(status)) {
    throw BadLog(fmt::format("the log {} is not a regular file", file.string()));
  }
}

[[noreturn]] void fail_to_create(const fs::path& file) {
  throw LogFailure(fmt::format("cannot create the log {}: {}", file.string(),
                               std::generic_category().message(errno)));
}

void create_if_missing(const fs::path& file) {
  const int descriptor = open(file.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, kOwnerOnly);
  if (descriptor >= 0) {
    close(descriptor);
  } else if (errno != EEXIST) {
    fail_to_create(file);
  }
}

// The lock comes before the look, because another process may be doing the same.
void migrate(Database& database, Migrations migrations) {
  database.run_script("BEGIN IMMEDIATE");
  const Identity identity = current_identity(database);
  const bool empty =
      identity.version == 0 && database.integer("SELECT count(*) FROM sqlite_schema") == 0;
  if (!empty) require_ours(database.file(), identity, migrations);

  if (identity.version < std::ssize(migrations)) {
    for (const char* script : migrations.subspan(static_cast<std::size_t>(identity.version))) {
      database.run_script(script);
    }
    database.run_script(fmt::format("PRAGMA application_id = {}; PRAGMA user_version = {}",
                                    kApplicationId, migrations.size()));
  }
  database.run_script("COMMIT");
}

std::unique_ptr<Database> open_ours(const fs::path& file, Database::Mode mode) {
  auto database = std::make_unique<Database>(file, mode);
  require_ours(file, identity_on_disk(*database), kMigrations);
  require_ours(file, current_identity(*database), kMigrations);
  return database;
}

}  // namespace

bool looks_like_log(const fs::path& file) {
  Header header = {};
  std::ifstream(file, std::ios::binary).read(reinterpret_cast<char*>(header.data()), header.size());
  return identity_of(header).application == kApplicationId;
}

Migrations released_migrations() {
  return kMigrations;
}

std::unique_ptr<Database> open_to_write(const fs::path& file, Migrations migrations) {
  create_if_missing(file);
  require_regular_file(file);
  auto database = std::make_unique<Database>(file, Database::Mode::kWrite);
  if (fs::file_size(file) != 0) {
    require_ours(file, identity_on_disk(*database), migrations);
  } else if (chmod(file.c_str(), kOwnerOnly) != 0) {
    fail_to_create(file);
  }
  migrate(*database, migrations);
  database->start_write_ahead_log();
  return database;
}

std::unique_ptr<Database> open_to_read(const fs::path& file) {
  require_regular_file(file);
  try {
    return open_ours(file, Database::Mode::kRead);
  } catch (const BadLog&) {
    // A log that was left in write-ahead mode needs side files to be read the usual way.
    if (access(fs::canonical(file).parent_path().c_str(), W_OK) == 0) throw;
    return open_ours(fs::canonical(file), Database::Mode::kReadFrozen);
  }
}

}  // namespace emulator::store
