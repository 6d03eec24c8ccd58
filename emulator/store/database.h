// A SQLite connection that reports errors as BadLog or LogFailure. Private to the store.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>

struct sqlite3;
struct sqlite3_stmt;

namespace emulator::store {

using Parameter =
    std::variant<std::nullptr_t, std::int64_t, std::string, std::span<const std::byte>>;

class Row {
 public:
  explicit Row(sqlite3_stmt* statement) : statement_(statement) {}

  std::optional<std::int64_t> integer(int column) const;
  std::string text(int column) const;  // valid UTF-8; empty for NULL
  std::string_view bytes(int column) const;

 private:
  sqlite3_stmt* statement_;
};

class Database {
 public:
  enum class Mode : std::uint8_t {
    kWrite,
    kRead,
    kReadFrozen,  // without locks or side files, for a log in a folder that cannot be written
  };

  // The file must exist. Opening neither changes it nor creates side files.
  Database(std::filesystem::path file, Mode mode);

  const std::filesystem::path& file() const { return file_; }
  // The file's first bytes as they are on disk; zeros past its end.
  void read_header(std::span<unsigned char> header);

  void run_script(const std::string& sql);
  void run(std::string_view sql, std::initializer_list<Parameter> parameters,
           const std::function<void(const Row&)>& each_row = nullptr);
  std::int64_t integer(std::string_view sql);
  // Gives the new row's id.
  std::int64_t insert(std::string_view sql, std::initializer_list<Parameter> parameters);
  std::int64_t insert(std::string_view sql, std::span<const Parameter> parameters);
  // All of `writes` or none, holding the lock for writers.
  void transaction(const std::function<void()>& writes);

  // With a write-ahead log, readers and writers never wait for each other.
  void start_write_ahead_log();
  // Makes the log a single file again, unless somebody else has it open.
  void end_write_ahead_log() noexcept;

 private:
  struct Close {
    void operator()(sqlite3* connection) const;
    void operator()(sqlite3_stmt* statement) const;
  };
  using Statement = std::unique_ptr<sqlite3_stmt, Close>;

  void require(int status) const;
  Statement prepare(std::string_view sql);
  void step(sqlite3_stmt* statement, std::span<const Parameter> parameters,
            const std::function<void(const Row&)>& each_row);

  std::filesystem::path file_;
  Mode mode_;
  std::unique_ptr<sqlite3, Close> connection_;
  std::map<std::string, Statement, std::less<>> inserts_;  // parsing costs more than a small row
};

}  // namespace emulator::store
