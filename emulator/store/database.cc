#include "emulator/store/database.h"

#include <fmt/core.h>
#include <sqlite3.h>

#include <cctype>
#include <chrono>
#include <system_error>
#include <thread>
#include <utility>

#include "emulator/store/records.h"
#include "emulator/store/utf8.h"

namespace emulator::store {
namespace {

constexpr std::chrono::milliseconds kLongestWaitForLock = std::chrono::seconds(30);

// Always a URI, so that no file name (":memory:", "file:x") means anything to SQLite.
std::string uri_of(const std::filesystem::path& file, Database::Mode mode) {
  std::string uri = "file://";
  for (const char c : std::filesystem::absolute(file).string()) {
    const auto byte = static_cast<unsigned char>(c);
    uri += c == '/' || std::isalnum(byte) != 0 ? std::string(1, c) : fmt::format("%{:02x}", byte);
  }
  if (mode == Database::Mode::kReadFrozen) {
    // An immutable file is read without its write-ahead log, where a killed run's rows are.
    uri += std::filesystem::exists(file.string() + "-wal") ? "?vfs=unix-none" : "?immutable=1";
  }
  return uri;
}

int bind(sqlite3_stmt* statement, int index, const Parameter& parameter) {
  if (const auto* number = std::get_if<std::int64_t>(&parameter)) {
    return sqlite3_bind_int64(statement, index, *number);
  }
  if (const auto* bytes = std::get_if<std::string>(&parameter)) {
    const std::string text = as_utf8(*bytes);
    return sqlite3_bind_text64(statement, index, text.data(), text.size(), SQLITE_TRANSIENT,
                               SQLITE_UTF8);
  }
  if (const auto* blob = std::get_if<std::span<const std::byte>>(&parameter)) {
    return blob->empty()
               ? sqlite3_bind_zeroblob(statement, index, 0)
               : sqlite3_bind_blob64(statement, index, blob->data(), blob->size(), SQLITE_STATIC);
  }
  return sqlite3_bind_null(statement, index);
}

}  // namespace

std::optional<std::int64_t> Row::integer(int column) const {
  if (sqlite3_column_type(statement_, column) == SQLITE_NULL) return std::nullopt;
  return sqlite3_column_int64(statement_, column);
}

std::string Row::text(int column) const {
  return as_utf8(bytes(column));
}

std::string_view Row::bytes(int column) const {
  const auto* data = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {data, static_cast<std::size_t>(sqlite3_column_bytes(statement_, column))};
}

void Database::Close::operator()(sqlite3* connection) const {
  sqlite3_close(connection);
}

void Database::Close::operator()(sqlite3_stmt* statement) const {
  sqlite3_finalize(statement);
}

Database::Database(std::filesystem::path file, Mode mode) : file_(std::move(file)), mode_(mode) {
  const int access = mode == Mode::kWrite ? SQLITE_OPEN_READWRITE : SQLITE_OPEN_READONLY;
  sqlite3* connection = nullptr;
  const int status =
      sqlite3_open_v2(uri_of(file_, mode).c_str(), &connection, access | SQLITE_OPEN_URI, nullptr);
  connection_.reset(connection);
  require(status);
  sqlite3_busy_timeout(connection, static_cast<int>(kLongestWaitForLock.count()));
  // Until we know that the file is ours, closing it must not write to it.
  sqlite3_db_config(connection, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, nullptr);
  sqlite3_db_config(connection, SQLITE_DBCONFIG_TRUSTED_SCHEMA, 0, nullptr);
  // The format has neither, and a file's own could run for ever.
  sqlite3_db_config(connection, SQLITE_DBCONFIG_ENABLE_VIEW, 0, nullptr);
  sqlite3_db_config(connection, SQLITE_DBCONFIG_ENABLE_TRIGGER, 0, nullptr);
  if (mode == Mode::kReadFrozen) run_script("PRAGMA locking_mode = EXCLUSIVE");
}

// Through SQLite's descriptor, because closing one of our own would drop this process's locks.
void Database::read_header(std::span<unsigned char> header) {
  sqlite3_file* file = nullptr;
  require(sqlite3_file_control(connection_.get(), "main", SQLITE_FCNTL_FILE_POINTER,
                               static_cast<void*>(&file)));
  const int status = file->pMethods->xRead(file, header.data(), static_cast<int>(header.size()), 0);
  if (status != SQLITE_IOERR_SHORT_READ) require(status);
}

void Database::run_script(const std::string& sql) {
  require(sqlite3_exec(connection_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

Database::Statement Database::prepare(std::string_view sql) {
  sqlite3_stmt* prepared = nullptr;
  require(sqlite3_prepare_v2(connection_.get(), sql.data(), static_cast<int>(sql.size()), &prepared,
                             nullptr));
  return Statement(prepared);
}

void Database::run(std::string_view sql, std::initializer_list<Parameter> parameters,
                   const std::function<void(const Row&)>& each_row) {
  step(prepare(sql).get(), parameters, each_row);
}

void Database::step(sqlite3_stmt* statement, std::span<const Parameter> parameters,
                    const std::function<void(const Row&)>& each_row) {
  const std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> reset(statement, sqlite3_reset);
  int index = 0;
  for (const Parameter& parameter : parameters) require(bind(statement, ++index, parameter));

  int status = sqlite3_step(statement);
  for (; status == SQLITE_ROW; status = sqlite3_step(statement)) {
    if (each_row) each_row(Row(statement));
  }
  if (status != SQLITE_DONE) require(status);
}

std::int64_t Database::integer(std::string_view sql) {
  std::int64_t value = 0;
  run(sql, {}, [&](const Row& row) { value = row.integer(0).value_or(0); });
  return value;
}

std::int64_t Database::insert(std::string_view sql, std::initializer_list<Parameter> parameters) {
  return insert(sql, std::span(parameters));
}

std::int64_t Database::insert(std::string_view sql, std::span<const Parameter> parameters) {
  auto known = inserts_.find(sql);
  if (known == inserts_.end()) known = inserts_.emplace(sql, prepare(sql)).first;
  step(known->second.get(), parameters, nullptr);
  return sqlite3_last_insert_rowid(connection_.get());
}

void Database::transaction(const std::function<void()>& writes) {
  run_script("BEGIN IMMEDIATE");
  try {
    writes();
    run_script("COMMIT");
  } catch (...) {
    sqlite3_exec(connection_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
    throw;
  }
}

void Database::start_write_ahead_log() {
  sqlite3_db_config(connection_.get(), SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, nullptr);
  // SQLite does not wait for this lock when two connections want it at once. The SELECT opens the
  // write-ahead log, which keeps others from ending it.
  constexpr const char* kStart =
      "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; SELECT count(*) FROM sqlite_schema";
  const auto deadline = std::chrono::steady_clock::now() + kLongestWaitForLock;
  for (;;) {
    const int status = sqlite3_exec(connection_.get(), kStart, nullptr, nullptr, nullptr);
    if (status != SQLITE_BUSY || std::chrono::steady_clock::now() > deadline) {
      require(status);
      return;
    }
    std::this_thread::sleep_for(std::chrono::milliseconds(5));
  }
}

void Database::end_write_ahead_log() noexcept {
  sqlite3_busy_timeout(connection_.get(), 0);
  sqlite3_exec(connection_.get(), "PRAGMA journal_mode = DELETE", nullptr, nullptr, nullptr);
}

void Database::require(int status) const {
  if (status == SQLITE_OK) return;
  const int error = sqlite3_system_errno(connection_.get());
  const std::string cause = (status == SQLITE_CANTOPEN || status == SQLITE_IOERR) && error != 0
                                ? std::generic_category().message(error)
                                : sqlite3_errmsg(connection_.get());
  // SQLITE_ERROR is a missing table or column.
  if (status == SQLITE_CORRUPT || status == SQLITE_NOTADB || status == SQLITE_ERROR) {
    throw BadLog(fmt::format("the log {} is damaged: {}", file_.string(), cause));
  }
  if (mode_ == Mode::kWrite) {
    throw LogFailure(fmt::format("cannot write the log {}: {}", file_.string(), cause));
  }
  throw BadLog(fmt::format("cannot read the log {}: {}", file_.string(), cause));
}

}  // namespace emulator::store
